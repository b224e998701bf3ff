#include "Commands.h"
#include "Golden.h"
#include "GoldenText.h"

#include "ingot/Driver/TextFile.h"
#include "ingot/Support/PendingFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr StringLiteral kCaseSuffix = ".case.txt", kStoreSuffix = ".case.safetensors";
constexpr size_t kMostMegabytes = 64;

Expected<std::string> readText(StringRef path) {
  Expected<std::string> text = readTextFile(path, kMostMegabytes);
  if (!text)
    return badInput("cannot read " + path + ": " + toString(text.takeError()));
  return text;
}

Error fill(PendingFile &file, StringRef bytes) {
  Error error = file.open(0666);
  return error ? std::move(error) : file.write(0, {bytes.data(), bytes.size()});
}

} // namespace

std::string GoldenFolder::pathOf(const Twine &file) const {
  SmallString<128> path(folder);
  sys::path::append(path, file);
  return std::string(path);
}

std::string GoldenFolder::structurePath(StringRef target) const {
  return pathOf(sys::path::filename(target) + ".structure.txt");
}

Expected<std::string> GoldenFolder::compareStructure(StringRef target, StringRef actual) const {
  const std::string path = structurePath(target);
  Expected<std::string> text = readText(path);
  return text ? diffGolden(path, *text, actual) : text.takeError();
}

std::vector<std::string> GoldenFolder::listCases() const {
  std::vector<std::string> names;
  std::error_code code;
  for (sys::fs::directory_iterator file(folder, code), end; !code && file != end;
       file.increment(code)) {
    // macOS keeps a file's attributes in ._NAME.
    StringRef name = sys::path::filename(file->path());
    if (name.consume_back(kCaseSuffix) && !name.empty() && !name.starts_with("._"))
      names.push_back(name.str());
  }
  sort(names);
  return names;
}

std::string GoldenFolder::casePath(StringRef name) const { return pathOf(name + kCaseSuffix); }

Expected<GoldenCase> GoldenFolder::readCase(StringRef name) const {
  const std::string path = casePath(name);
  Expected<std::string> text = readText(path);
  if (!text)
    return text.takeError();
  return GoldenCase::parse(path, *text, [&] { return readTensors(pathOf(name + kStoreSuffix)); });
}

Error GoldenFolder::writeCase(StringRef name, const GoldenCase &call) const {
  const std::string path = casePath(name), storePath = pathOf(name + kStoreSuffix);
  std::vector<HostTensor> store;
  Expected<std::string> text = call.print(store);
  if (!text)
    return text.takeError();
  if (text->size() > kMostMegabytes << 20)
    return badInput(path + " would have more than " + Twine(kMostMegabytes) + " MiB");
  PendingFile file(path), storeFile(storePath);
  if (Error error = fill(file, *text))
    return error;
  if (store.empty()) {
    Error error = PendingFile::commit(&file);
    if (!error)
      std::ignore = sys::fs::remove(storePath);
    return error;
  }
  std::string bytes;
  raw_string_ostream os(bytes);
  if (Error error = writeTensors(storePath, store, os))
    return error;
  if (Error error = fill(storeFile, bytes))
    return error;
  return PendingFile::commit({&storeFile, &file});
}

} // namespace ingot::cli
