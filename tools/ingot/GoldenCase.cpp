#include "GoldenCase.h"

#include "GoldenText.h"

#include "ingot/Support/Error.h"
#include "ingot/TensorFile/Elements.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr StringLiteral kHeading = "ingot golden case 1";
constexpr size_t kMostElementsAsText = 4096, kElementsInALine = 8, kMostTensors = 100'000;

std::string brief(double value) {
  std::string result;
  raw_string_ostream(result) << format("%.3g", value);
  return result;
}

std::string hashOf(const HostTensor &tensor) {
  return utohexstr(xxh3_64bits(bytesOf(tensor)), true, 16);
}

/// Of the finite elements.
struct Statistics {
  explicit Statistics(const HostTensor &tensor) {
    size_t count = 0;
    long double squares = 0;
    for (size_t index : seq(countOf(tensor))) {
      const double value = realAt(tensor, index);
      if (!std::isfinite(value))
        continue;
      min = count ? std::min(min, value) : value;
      max = count ? std::max(max, value) : value;
      squares += static_cast<long double>(value) * value;
      ++count;
    }
    rms = count ? double(std::sqrt(squares / count)) : 0;
  }

  double min = 0, max = 0, rms = 0;
};

/// The geometric mean of the sizes that are finite and not zero. Unlike their mean, it is not
/// swamped by a few masked logits.
double typicalSize(const HostTensor &tensor) {
  double logarithms = 0, count = 0;
  for (size_t index : seq(countOf(tensor)))
    if (const double value = std::abs(realAt(tensor, index)); std::isnormal(value)) {
      logarithms += std::log(value);
      ++count;
    }
  return count > 0 ? std::exp(logarithms / count) : 0;
}

std::string positionText(ArrayRef<int64_t> shape, int64_t index) {
  SmallVector<std::string> indices;
  for (int64_t size : reverse(shape)) {
    indices.push_back(itostr(index % size));
    index /= size;
  }
  return "[" + join(reverse(indices), ", ") + "]";
}

/// How many times its tolerance an element is off.
double excess(const GoldenResult &golden, const HostTensor &actual, size_t index) {
  if (!isFloat(actual.dtype))
    return integerAt(actual, index) == integerAt(golden.tensor, index) ? 0 : INFINITY;
  const double want = realAt(golden.tensor, index), got = realAt(actual, index);
  if (want == got || (std::isnan(want) && std::isnan(got)))
    return 0;
  if (!std::isfinite(want) || !std::isfinite(got))
    return INFINITY;
  // A tolerance may be infinite.
  const double room =
      golden.tolerance.atol + (want == 0 ? 0 : golden.tolerance.rtol * std::abs(want));
  return std::isinf(room) ? 0 : std::abs(got - want) / room;
}

void compareResult(const GoldenResult &golden, const HostTensor &actual, raw_ostream &os) {
  constexpr size_t kShown = 3;
  if (actual.dtype != golden.tensor.dtype || actual.shape != golden.tensor.shape) {
    os << formatv("{0}: golden {1}, now {2}\n", actual.name, typeText(golden.tensor),
                  typeText(actual));
    return;
  }
  size_t wrong = 0;
  SmallVector<std::pair<double, size_t>> worst; // By negated excess, so the worst come first
  for (size_t index : seq(countOf(actual))) {
    const std::pair item(-excess(golden, actual, index), index);
    if (item.first >= -1)
      continue;
    ++wrong;
    worst.insert(upper_bound(worst, item), item);
    worst.truncate(std::min(wrong, kShown));
  }
  if (wrong == 0)
    return;
  os << formatv("{0} {1}: {2} of {3} elements differ", actual.name, typeText(actual), wrong,
                countOf(actual));
  if (isFloat(actual.dtype))
    os << formatv(" by more than {0} + {1} * |golden|", brief(golden.tolerance.atol),
                  brief(golden.tolerance.rtol));
  os << '\n';
  for (size_t index : make_second_range(worst))
    os << formatv("  at {0}: golden {1}, now {2}\n", positionText(actual.shape, int64_t(index)),
                  elementText(golden.tensor, index), elementText(actual, index));
}

/// Each row of the last axis starts a line, so that a diff shows the rows that changed.
void printElements(const HostTensor &tensor, raw_ostream &os) {
  const size_t count = countOf(tensor);
  const size_t row = tensor.shape.empty() || tensor.shape.back() == 1 ? count : tensor.shape.back();
  for (size_t index : seq(count)) {
    const size_t column = index % row;
    os << (column % kElementsInALine == 0 ? "  " : " ") << elementText(tensor, index);
    if (column + 1 == row || (column + 1) % kElementsInALine == 0)
      os << '\n';
  }
}

StringRef takeWord(StringRef &text) {
  StringRef word;
  std::tie(word, text) = getToken(text);
  return word;
}

class CaseReader {
public:
  CaseReader(StringRef path, GoldenCase::StoreReader readStore)
      : path(path), readStore(readStore) {}

  Expected<GoldenCase> read(StringRef text) {
    if (Error error = skipHeading(path, text, kHeading).moveInto(rest))
      return error;
    while (!rest.empty())
      if (Error error = readLine(nextLine().trim()))
        return error;
    if (result.results.empty())
      return refuse("the case has no result to check");
    return std::move(result);
  }

private:
  StringRef nextLine() {
    StringRef line;
    std::tie(line, rest) = rest.split('\n');
    ++number;
    return line;
  }

  Error refuse(const Twine &cause) const {
    return makeError(Fault::BadInput, path + ":" + Twine(number) + ": error: " + cause);
  }

  Error readLine(StringRef line) {
    auto [word, value] = line.split(' ');
    if (word == "input")
      return readTensor(word, value, result.inputs.emplace_back(), nullptr);
    if (word == "result") {
      GoldenResult &golden = result.results.emplace_back();
      return readTensor(word, value, golden.tensor, &golden.tolerance);
    }
    if (word == "after" && !isCaseName(value))
      return refuse("'" + value + "' is not the name of a case");
    if (word == "entry")
      result.entry = value;
    else if (word == "after")
      result.after = value;
    else if (word == "source")
      result.source = value;
    else if (!word.empty() && !word.starts_with("#"))
      return refuse("expected entry, after, source, input or result, not '" + word + "'");
    return Error::success();
  }

  /// "NAME DTYPE[SIZES]", then pairs of a key and a value. A name may hold anything.
  Error readTensor(StringRef role, StringRef line, HostTensor &tensor, Tolerance *tolerance) {
    auto [head, tail] = line.rsplit('[');
    auto [name, type] = head.rsplit(' ');
    auto [sizes, settings] = tail.split(']');
    std::optional<DType> dtype;
    for (int code : seq_inclusive(0, int(DType::F64)))
      if (dtypeName(DType(code)) == type)
        dtype = DType(code);
    bool valid = dtype && tail.contains(']');
    tensor.name = name;
    tensor.dtype = dtype.value_or(DType::F32);
    if (sizes.count(',') >= kMostTensorAxes)
      return refuse(formatv("a tensor has at most {0} axes", kMostTensorAxes));
    if (!sizes.empty())
      for (StringRef size : split(sizes, ','))
        valid &= !size.trim().getAsInteger(10, tensor.shape.emplace_back());
    const std::optional<int64_t> bytes = tensorBytes(tensor.dtype, tensor.shape);
    if (!valid || !bytes)
      return refuse("expected a name and a type, as in `" + role + " x float32[2, 3]`");
    const std::string key = (role + "." + name).str();
    if (!seen.insert(key).second)
      return refuse("the " + role + " " + name + " is given twice");
    if (seen.size() > kMostTensors)
      return refuse(formatv("a case has at most {0} tensors", kMostTensors));

    StringRef hash;
    for (settings = settings.split('#').first; !settings.ltrim().empty();) {
      const StringRef word = takeWord(settings), value = takeWord(settings);
      double limit = 0;
      if (word == "stored" && !value.empty())
        hash = value;
      else if (tolerance && (word == "rtol" || word == "atol") && !value.empty() &&
               to_float(value, limit) && limit >= 0)
        (word == "rtol" ? tolerance->rtol : tolerance->atol) = limit;
      else
        return refuse("cannot read `" + word + " " + value + "`");
    }
    return hash.empty() ? readElements(tensor, *bytes) : fetch(key, tensor, hash);
  }

  Error readElements(HostTensor &tensor, int64_t bytes) {
    while (rest.starts_with(" ") || rest.starts_with("\t")) {
      StringRef line = nextLine().split('#').first;
      for (StringRef word; !(word = takeWord(line)).empty();) {
        if (std::ssize(tensor.bytes) == bytes)
          return refuse(
              formatv("{0} is {1}, but has more elements", tensor.name, typeText(tensor)));
        if (!appendElement(tensor, word))
          return refuse("'" + word + "' is not a value of " + dtypeName(tensor.dtype));
      }
    }
    if (std::ssize(tensor.bytes) != bytes)
      return refuse(formatv("{0} is {1}, but has {2} elements", tensor.name, typeText(tensor),
                            countOf(tensor)));
    return Error::success();
  }

  Error fetch(StringRef key, HostTensor &tensor, StringRef hash) {
    if (store.empty()) {
      Expected<std::vector<HostTensor>> tensors = readStore();
      if (!tensors)
        return tensors.takeError();
      for (HostTensor &stored : *tensors) {
        HostTensor &slot = store[stored.name];
        slot = std::move(stored);
      }
    }
    const auto found = store.find(key);
    if (found == store.end() || typeText(found->second) != typeText(tensor) ||
        hashOf(found->second) != hash)
      return refuse("the case's safetensors file does not hold the " + tensor.name +
                    " that this line describes");
    tensor.bytes = std::move(found->second.bytes);
    return Error::success();
  }

  const StringRef path;
  const GoldenCase::StoreReader readStore;
  StringRef rest;
  unsigned number = 1;
  GoldenCase result;
  StringSet<> seen;
  StringMap<HostTensor> store;
};

} // namespace

Tolerance Tolerance::suitedTo(const HostTensor &tensor) {
  if (!isFloat(tensor.dtype))
    return {};
  const double rtol = tensor.dtype == DType::BF16  ? 0.04
                      : tensor.dtype == DType::F16 ? 0.005
                      : tensor.dtype == DType::F32 ? 1e-4
                                                   : 1e-10;
  return {rtol, 4 * rtol * typicalSize(tensor)};
}

void Tolerance::admit(const HostTensor &golden, const HostTensor &precise) {
  if (golden.shape != precise.shape)
    return;
  for (size_t index : seq(countOf(golden))) {
    const double want = realAt(golden, index), error = std::abs(want - realAt(precise, index));
    if (std::isfinite(error))
      atol = std::max(atol, (3 * error) - (rtol * std::abs(want)));
  }
}

bool isCaseName(StringRef name) {
  return !name.empty() && !name.starts_with(".") &&
         all_of(name, [](char c) { return isAlnum(c) || StringRef("_-.").contains(c); });
}

Expected<GoldenCase> GoldenCase::parse(StringRef path, StringRef text, StoreReader readStore) {
  return CaseReader(path, readStore).read(text);
}

Expected<std::string> GoldenCase::print(std::vector<HostTensor> &store) const {
  std::string contents;
  raw_string_ostream os(contents);
  StringSet<> seen;
  std::optional<std::string> unfit;
  auto add = [&](StringRef role, const HostTensor &tensor, const Tolerance *tolerance) {
    const std::string key = (role + "." + tensor.name).str();
    if (StringRef(key).contains('\n') || !seen.insert(key).second)
      unfit = tensor.name;
    os << formatv("\n{0} {1} {2}", role, tensor.name, typeText(tensor));
    if (tolerance && isFloat(tensor.dtype))
      os << formatv(" rtol {0} atol {1}", brief(tolerance->rtol), brief(tolerance->atol));
    if (countOf(tensor) <= kMostElementsAsText)
      return printElements(tensor, os << '\n');
    const Statistics statistics(tensor);
    os << formatv(" stored {0}\n  # from {1} to {2}, root mean square {3}\n", hashOf(tensor),
                  brief(statistics.min), brief(statistics.max), brief(statistics.rms));
    store.emplace_back(tensor).name = key;
  };
  os << kHeading << "\nentry " << entry << '\n';
  if (!after.empty())
    os << "after " << after << '\n';
  os << "source " << join(split(source, '\n'), " ") << '\n';
  for (const HostTensor &input : inputs)
    add("input", input, nullptr);
  for (const GoldenResult &result : results)
    add("result", result.tensor, &result.tolerance);
  if (unfit)
    return makeError(Fault::BadInput, "cannot record '" + *unfit +
                                          "': its name has a line break, or is another's too");
  return contents;
}

std::string GoldenCase::compare(ArrayRef<HostTensor> actual) const {
  std::string report;
  raw_string_ostream os(report);
  StringMap<const HostTensor *> byName;
  for (const HostTensor &tensor : actual)
    byName.try_emplace(tensor.name, &tensor);
  for (const GoldenResult &golden : results)
    if (const HostTensor *found = byName.lookup(golden.tensor.name))
      compareResult(golden, *found, os);
    else
      os << golden.tensor.name << ": the library no longer has it\n";
  return report;
}

} // namespace ingot::cli
