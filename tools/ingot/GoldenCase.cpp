// The file of a recorded call: small tensors as text, and large ones in a safetensors file beside
// it.

#include "Commands.h"
#include "Golden.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr StringLiteral kHeading = "ingot golden case 1", kSuffix = ".case.txt";
constexpr size_t kMostElementsAsText = 4096, kElementsInALine = 8;

std::string pathIn(StringRef folder, const Twine &file) {
  SmallString<128> path(folder);
  sys::path::append(path, file);
  return std::string(path);
}

std::string brief(double value) {
  std::string result;
  raw_string_ostream(result) << format("%.3g", value);
  return result;
}

std::string hashOf(const HostTensor &tensor) {
  return utohexstr(xxh3_64bits(StringRef(tensor.bytes.data(), tensor.bytes.size())), true, 16);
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
  return std::abs(got - want) / (golden.tolerance.atol + golden.tolerance.rtol * std::abs(want));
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

class CaseReader {
public:
  CaseReader(StringRef folder, StringRef name)
      : path(GoldenCase::pathOf(folder, name)),
        storePath(pathIn(folder, name + ".case.safetensors")) {}

  Expected<GoldenCase> read() {
    auto file = MemoryBuffer::getFile(path);
    if (!file)
      return badInput("cannot read " + path + ": " + file.getError().message());
    if (Error error = skipHeading(path, (*file)->getBuffer(), kHeading).moveInto(rest))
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
    return badInput(path + ":" + Twine(number) + ": error: " + cause);
  }

  Error readLine(StringRef line) {
    auto [word, value] = line.split(' ');
    if (word == "input")
      return readTensor(word, value, result.inputs.emplace_back(), nullptr);
    if (word == "result") {
      GoldenResult &golden = result.results.emplace_back();
      return readTensor(word, value, golden.tensor, &golden.tolerance);
    }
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
    if (!sizes.empty())
      for (StringRef size : split(sizes, ','))
        valid &= !size.trim().getAsInteger(10, tensor.shape.emplace_back());
    const std::optional<int64_t> bytes = tensorBytes(tensor.dtype, tensor.shape);
    if (!valid || !bytes)
      return refuse("expected a name and a type, as in `" + role + " x float32[2, 3]`");

    SmallVector<StringRef> words;
    SplitString(settings, words);
    StringRef hash;
    for (size_t i = 0; i < words.size(); i += 2) {
      StringRef key = words[i], value = i + 1 < words.size() ? words[i + 1] : "";
      double limit = 0;
      if (key == "stored" && !value.empty())
        hash = value;
      else if (tolerance && (key == "rtol" || key == "atol") && to_float(value, limit) &&
               limit >= 0)
        (key == "rtol" ? tolerance->rtol : tolerance->atol) = limit;
      else
        return refuse("cannot read `" + key + " " + value + "`");
    }
    return hash.empty() ? readElements(tensor, *bytes) : fetch(role, tensor, hash);
  }

  Error readElements(HostTensor &tensor, int64_t bytes) {
    while (rest.starts_with(" ")) {
      SmallVector<StringRef> words;
      SplitString(nextLine().split('#').first, words);
      for (StringRef word : words)
        if (!appendElement(tensor, word))
          return refuse("'" + word + "' is not a value of " + dtypeName(tensor.dtype));
    }
    if (std::ssize(tensor.bytes) != bytes)
      return refuse(formatv("{0} is {1}, but has {2} elements", tensor.name, typeText(tensor),
                            countOf(tensor)));
    return Error::success();
  }

  Error fetch(StringRef role, HostTensor &tensor, StringRef hash) {
    if (store.empty())
      if (Error error = readTensors(storePath).moveInto(store))
        return error;
    const std::string key = (role + "." + tensor.name).str();
    auto found = find_if(store, [&](const HostTensor &stored) { return stored.name == key; });
    if (found == store.end() || typeText(*found) != typeText(tensor) || hashOf(*found) != hash)
      return refuse(storePath + " does not hold the " + tensor.name + " that this file describes");
    tensor.bytes = std::move(found->bytes);
    return Error::success();
  }

  const std::string path, storePath;
  StringRef rest;
  unsigned number = 1;
  GoldenCase result;
  std::vector<HostTensor> store;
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

std::vector<std::string> GoldenCase::list(StringRef folder) {
  std::vector<std::string> names;
  std::error_code code;
  for (sys::fs::directory_iterator file(folder, code), end; !code && file != end;
       file.increment(code))
    if (StringRef name = sys::path::filename(file->path()); name.consume_back(kSuffix))
      names.push_back(name.str());
  sort(names);
  return names;
}

std::string GoldenCase::pathOf(StringRef folder, StringRef name) {
  return pathIn(folder, name + kSuffix);
}

Expected<GoldenCase> GoldenCase::read(StringRef folder, StringRef name) {
  return CaseReader(folder, name).read();
}

Error GoldenCase::write(StringRef folder, StringRef name) const {
  std::string contents;
  raw_string_ostream os(contents);
  std::vector<HostTensor> store;
  auto print = [&](StringRef role, const HostTensor &tensor, const Tolerance *tolerance) {
    os << formatv("\n{0} {1} {2}", role, tensor.name, typeText(tensor));
    if (tolerance && isFloat(tensor.dtype))
      os << formatv(" rtol {0} atol {1}", brief(tolerance->rtol), brief(tolerance->atol));
    if (countOf(tensor) <= kMostElementsAsText)
      return printElements(tensor, os << '\n');
    const Statistics statistics(tensor);
    os << formatv(" stored {0}\n  # from {1} to {2}, root mean square {3}\n", hashOf(tensor),
                  brief(statistics.min), brief(statistics.max), brief(statistics.rms));
    store.emplace_back(tensor).name.insert(0, role.str() + ".");
  };
  os << kHeading << "\nentry " << entry << '\n';
  if (!after.empty())
    os << "after " << after << '\n';
  os << "source " << source << '\n';
  for (const HostTensor &input : inputs)
    print("input", input, nullptr);
  for (const GoldenResult &result : results)
    print("result", result.tensor, &result.tolerance);

  // Both files are complete before either replaces its predecessor.
  const std::string storePath = pathIn(folder, name + ".case.safetensors");
  return writeFile(pathOf(folder, name), [&](raw_ostream &file) -> Error {
    (file << contents).flush();
    if (store.empty())
      return Error::success();
    return writeFile(storePath,
                     [&](raw_ostream &stored) { return writeTensors(storePath, store, stored); });
  });
}

std::string GoldenCase::compare(ArrayRef<HostTensor> actual) const {
  std::string report;
  raw_string_ostream os(report);
  for (const GoldenResult &golden : results) {
    const auto *found = find_if(
        actual, [&](const HostTensor &tensor) { return tensor.name == golden.tensor.name; });
    if (found == actual.end())
      os << golden.tensor.name << ": the library no longer has it\n";
    else
      compareResult(golden, *found, os);
  }
  return report;
}

} // namespace ingot::cli
