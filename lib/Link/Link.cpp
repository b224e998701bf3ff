#include "Steps.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot {

/// A cache begins as zeros, and is no part of a checkpoint.
static Error leaveOutCaches(shim::Sources &sources, const LinkInputs &inputs) {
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

static Error writeCodeAndData(const shim::Sources &sources, const LinkInputs &inputs,
                              StringRef name, PendingFile &file) {
  std::string shim, tables, code;
  if (Error error = shim::printShim(sources.library).moveInto(shim))
    return error;
  if (Error error = shim::printSources(sources).moveInto(tables))
    return error;
  const bool isStatic = name.ends_with(".a");
  if (Error error =
          compileAndLink(shim + tables, inputs, isStatic ? std::nullopt : std::optional(name))
              .moveInto(code))
    return error;
  return (isStatic ? writeStaticLibrary : writeSharedLibrary)(code, sources, inputs, file);
}

std::string weightsPath(StringRef path) {
  // Plain M.safetensors is likely to be the name of the user's own checkpoint.
  return StringRef(shim::headerPath(path)).drop_back(2).str() + ".weights.safetensors";
}

Error linkLibrary(const shim::Library &library, const LinkInputs &inputs, StringRef path) {
  const StringRef name = sys::path::filename(path);
  const std::string headerPath = shim::headerPath(path);
  if (sys::path::filename(headerPath) == name)
    return makeError(Fault::BadInput,
                     path + " is where the header goes; name the library libNAME.so");
  PendingFile file(path), headerFile(headerPath), weightsFile(weightsPath(path));
  if (Error error = file.open(name.ends_with(".a") ? 0666 : 0777))
    return error;
  if (Error error = headerFile.open(0666))
    return error;

  shim::Sources sources(library, inputs.folds, inputs.storage);
  sources.file = sys::path::filename(weightsPath(path));
  if (Error error = leaveOutCaches(sources, inputs))
    return error;
  if (Error error = writeCodeAndData(sources, inputs, name, file))
    return error;
  if (Error error = headerFile.write(0, asBytes(shim::printHeader(library, interfaceHeader()))))
    return error;
  if (inputs.storage == WeightStorage::External) {
    if (Error error = weightsFile.open(0666))
      return error;
    if (Error error = writeWeightsFile(sources, inputs, weightsFile, 0).takeError())
      return error;
    if (Error error = weightsFile.commit())
      return error;
  }

  // Build tools take a fresh library to mean that the files beside it are fresh too.
  if (Error error = headerFile.commit())
    return error;
  return file.commit();
}

} // namespace ingot
