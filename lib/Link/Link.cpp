#include "Steps.h"
#include "Tools.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/InputFile.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot {
namespace {

/// A cache begins as zeros, and is no part of a checkpoint.
Error leaveOutCaches(shim::Sources &sources, const LinkInputs &inputs) {
  for (shim::Source &source : sources.list) {
    if (source.state < 0 || !source.needed || inputs.isDeferred(source.global))
      continue;
    Expected<ArrayRef<char>> bytes = contentsOf(inputs, source.global, source.wholeBytes);
    if (!bytes)
      return bytes.takeError();
    source.needed = !isAllZeros(*bytes);
  }
  return Error::success();
}

/// Covers all that decides what the library computes from a given weights file, and so not whether
/// it is static. An embedded library's weights would take too long, and no other file depends on
/// them.
Error addFingerprint(shim::Sources &sources, const LinkInputs &inputs, StringRef shim) {
  Expected<std::string> tables = shim::printSources(sources);
  if (!tables)
    return tables.takeError();
  CacheKey key("library");
  key.add(shim).add(*tables);
  for (const std::string &code : concat<const std::string>(inputs.objects, inputs.images))
    key.add(code);
  for (const shim::Source &source : sources.list) {
    if (source.kept < 0 || sources.storage != WeightStorage::External)
      continue;
    Expected<ArrayRef<char>> bytes = contentsOf(inputs, source.global, source.bytes);
    if (!bytes)
      return bytes.takeError();
    key.add({bytes->data(), bytes->size()});
  }
  sources.fingerprint = key.str();
  return Error::success();
}

/// The files of one library, none of which is at its path until `commit`.
class Outputs {
public:
  Outputs(StringRef path, WeightStorage storage)
      : name(sys::path::filename(path)), weightsName(sys::path::filename(weightsPath(path))),
        isExternal(storage == WeightStorage::External), file(path),
        headerFile(shim::headerPath(path)), weightsFile(weightsPath(path)) {}

  Error write(const shim::Library &library, const LinkInputs &inputs) {
    if (Error error = file.open(isStatic() ? 0666 : 0777))
      return error;
    if (Error error = headerFile.open(0666))
      return error;
    if (Error error = isExternal ? weightsFile.open(0666) : Error::success())
      return error;

    shim::Sources sources(library, inputs.folds, inputs.storage);
    sources.file = weightsName;
    if (Error error = leaveOutCaches(sources, inputs))
      return error;
    if (Error error = writeCodeAndData(sources, inputs))
      return error;
    const std::string header = shim::printHeader(library, sources.fingerprint, embedded("ingot.h"));
    if (Error error = headerFile.write(0, asBytes(header)))
      return error;
    return isExternal ? writeWeightsFile(sources, inputs, weightsFile, 0).takeError()
                      : Error::success();
  }

  /// Build tools take a fresh library to mean that the files beside it are fresh too.
  Error commit() {
    PendingFile *const files[] = {&weightsFile, &headerFile, &file};
    return PendingFile::commit(ArrayRef(files).drop_front(!isExternal));
  }

private:
  bool isStatic() const { return name.ends_with(".a"); }

  Error writeCodeAndData(shim::Sources &sources, const LinkInputs &inputs) {
    std::string shim, tables, code;
    if (Error error = shim::printShim(sources.library).moveInto(shim))
      return error;
    if (Error error = addFingerprint(sources, inputs, shim))
      return error;
    if (Error error = shim::printSources(sources).moveInto(tables))
      return error;
    const auto soname = isStatic() ? std::nullopt : std::optional<StringRef>(name);
    if (Error error = compileAndLink(shim + tables, inputs, soname).moveInto(code))
      return error;
    return (isStatic() ? writeStaticLibrary : writeSharedLibrary)(code, sources, inputs, file);
  }

  std::string name, weightsName;
  bool isExternal;
  PendingFile file, headerFile, weightsFile;
};

} // namespace

std::string weightsPath(StringRef path) {
  // Plain M.safetensors is likely to be the name of the user's own checkpoint.
  return StringRef(shim::headerPath(path)).drop_back(2).str() + ".weights.safetensors";
}

Error linkLibrary(const shim::Library &library, const LinkInputs &inputs, StringRef path) {
  if (sys::path::filename(shim::headerPath(path)) == sys::path::filename(path))
    return makeError(Fault::BadInput,
                     path + " is where the header goes; name the library libNAME.so");
  Outputs outputs(path, inputs.storage);
  Error error = outputs.write(library, inputs);
  // That would be the cause of any other error, and without one it would leave a mix of two files.
  if (Error changed = checkInputs()) {
    consumeError(std::move(error));
    return changed;
  }
  return error ? std::move(error) : outputs.commit();
}

} // namespace ingot
