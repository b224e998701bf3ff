#include "GoldenText.h"

#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::cli {
namespace {

struct Edit {
  char sign; ///< '-', '+', or ' ' for a line of both
  StringRef line;
};

/// Myers's shortest edit script. Texts with little in common come out as replaced whole.
std::vector<Edit> diffLines(ArrayRef<StringRef> before, ArrayRef<StringRef> after) {
  constexpr int64_t kMostEdits = 2000;
  const int64_t n = std::ssize(before), m = std::ssize(after);
  // reach[d][i]: how far into `before` a script gets with i removals among its d edits.
  std::vector<std::vector<int64_t>> reach;
  auto endsInAddition = [&](int64_t d, int64_t i) {
    return i == 0 || (i < d && reach[d - 1][i - 1] < reach[d - 1][i]);
  };
  auto start = [&](int64_t d, int64_t i) -> int64_t {
    return d == 0 ? 0 : endsInAddition(d, i) ? reach[d - 1][i] : reach[d - 1][i - 1] + 1;
  };
  auto traceBack = [&](int64_t d, int64_t i) {
    std::vector<Edit> edits;
    for (; d >= 0; --d) {
      const int64_t x = start(d, i);
      for (int64_t same = reach[d][i]; same > x; --same)
        edits.push_back({' ', before[same - 1]});
      if (d > 0 && endsInAddition(d, i)) {
        edits.push_back({'+', after[x + d - (2 * i) - 1]});
      } else if (d > 0) {
        edits.push_back({'-', before[x - 1]});
        --i;
      }
    }
    std::ranges::reverse(edits);
    return edits;
  };
  for (int64_t d = 0; d <= kMostEdits; ++d) {
    reach.emplace_back();
    for (int64_t i = 0; i <= d; ++i) {
      int64_t x = start(d, i), y = x + d - (2 * i);
      for (; x < n && y < m && before[x] == after[y]; ++y)
        ++x;
      reach.back().push_back(x);
      if (x == n && y == m)
        return traceBack(d, i);
    }
  }
  std::vector<Edit> edits;
  for (StringRef line : before)
    edits.push_back({'-', line});
  for (StringRef line : after)
    edits.push_back({'+', line});
  return edits;
}

std::string printDiff(ArrayRef<Edit> edits) {
  constexpr size_t kContext = 2, kMostLines = 40, kMostColumns = 160;
  auto isChange = [](const Edit &edit) { return edit.sign != ' '; };
  std::string result;
  // The heading is line 1.
  size_t printed = 0, number = 2;
  bool continues = false;
  for (auto [index, edit] : enumerate(edits)) {
    const bool shown =
        any_of(edits.take_front(index + kContext + 1).drop_front(index - std::min(index, kContext)),
               isChange);
    if (shown && ++printed > kMostLines) {
      if (size_t rest = count_if(edits.drop_front(index), isChange))
        result += formatv("... and {0} more changed lines\n", rest);
      break;
    }
    if (shown && !continues)
      result += formatv("@@ line {0} @@\n", number);
    if (shown)
      result += edit.sign + edit.line.take_front(kMostColumns).str() +
                (edit.line.size() > kMostColumns ? " ...\n" : "\n");
    continues = shown;
    number += edit.sign != '+';
  }
  return result;
}

/// A checkout may have changed the ends of the lines.
std::vector<StringRef> linesOf(StringRef contents) {
  std::vector<StringRef> lines;
  for (StringRef line : split(contents.rtrim(), '\n'))
    lines.push_back(line.rtrim());
  return lines;
}

} // namespace

Expected<StringRef> skipHeading(StringRef path, StringRef contents, StringRef heading) {
  auto [first, rest] = contents.split('\n');
  if (first.rtrim() == heading)
    return rest;
  auto [kind, version] = first.rtrim().rsplit(' ');
  if (kind == heading.rsplit(' ').first)
    return makeError(Fault::BadInput, path + " has version " + version +
                                          " of its format, and this ingot reads " +
                                          heading.rsplit(' ').second);
  return makeError(Fault::BadInput, path + " does not begin with `" + heading + "`");
}

Expected<std::string> diffGolden(StringRef path, StringRef golden, StringRef actual) {
  constexpr size_t kMostLines = 1'000'000;
  const auto [heading, after] = actual.split('\n');
  Expected<StringRef> before = skipHeading(path, golden, heading);
  if (!before)
    return before.takeError();
  if (before->count('\n') > kMostLines)
    return makeError(Fault::BadInput, formatv("{0} has more than {1} lines", path, kMostLines));
  return printDiff(diffLines(linesOf(*before), linesOf(after)));
}

} // namespace ingot::cli
