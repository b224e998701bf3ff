// The structure file. It leaves out node names and line numbers, which unrelated edits shift.

#include "Commands.h"
#include "Golden.h"
#include "Metadata.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr StringLiteral kHeading = "ingot golden structure 1";

/// A line for each module, with its operators.
void printOrigins(const Json &origins, raw_ostream &os) {
  MapVector<StringRef, std::string> operators;
  for (const Json &origin : origins) {
    StringRef op = origin.at("op").get_ref<const std::string &>();
    op.consume_front("aten.");
    op.consume_back(".default");
    operators[origin.at("module").get_ref<const std::string &>()] += " " + op.str();
  }
  for (const auto &[module, names] : operators)
    os << "    " << (module.empty() ? "(root)" : module) << ":" << names << '\n';
}

void printEntry(const Json &entry, const Json &metadata, raw_ostream &os) {
  os << "\nentry " << text(entry.at("name")) << '\n';
  for (auto [word, key] : {std::pair("input", "inputs"), {"output", "outputs"}})
    for (const Json &tensor : entry.at(key))
      os << formatv("  {0} {1} {2}\n", word, text(tensor.at("name")), typeText(tensor));
  for (const Json &symbol : entry.at("symbols"))
    os << formatv("  size {0} {1}\n", text(symbol.at("name")), rangeText(symbol));
  for (const Json &guard : entry.at("guards"))
    os << "  guard " << text(guard) << '\n';
  os << "  workspace " << text(entry.at("workspace")) << " bytes\n";
  for (const Json &kernel : metadata.at("kernels")) {
    if (kernel.at("entry") != entry.at("name"))
      continue;
    os << "  kernel " << text(kernel.at("name"));
    if (kernel.at("target") != metadata.at("target"))
      os << " on " << text(kernel.at("target"));
    os << '\n';
    printOrigins(kernel.at("origins"), os);
  }
}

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
    return badInput(path + " has version " + version + " of its format, and this ingot reads " +
                    heading.rsplit(' ').second);
  return badInput(path + " does not begin with `" + heading + "`");
}

std::string describeStructure(const Json &metadata) {
  std::string result;
  raw_string_ostream os(result);
  os << kHeading << "\ntarget " << text(metadata.at("target")) << "\nweights "
     << text(metadata.at("weight_bytes")) << " bytes\n";
  for (const Json &state : metadata.at("state"))
    os << formatv("state {0} {1}\n", text(state.at("name")), typeText(state));
  for (const Json &entry : metadata.at("entries"))
    printEntry(entry, metadata, os);
  return result;
}

Expected<std::string> compareStructure(StringRef path, StringRef actual) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return badInput("cannot read " + path + ": " + file.getError().message());
  Expected<StringRef> golden = skipHeading(path, (*file)->getBuffer(), kHeading);
  if (!golden)
    return golden.takeError();
  return printDiff(diffLines(linesOf(*golden), linesOf(actual.split('\n').second)));
}

} // namespace ingot::cli
