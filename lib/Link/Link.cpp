#include "Steps.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot {

Error linkLibrary(const shim::Library &library, const LinkInputs &inputs, StringRef path) {
  const std::string headerPath = shim::headerPath(path);
  if (sys::path::filename(headerPath) == sys::path::filename(path))
    return makeError(Fault::BadInput,
                     path + " is where the header goes; name the library libNAME.so");
  PendingFile file(path);
  PendingFile headerFile(headerPath);
  if (Error error = file.open(0777))
    return error;
  if (Error error = headerFile.open(0666))
    return error;

  Expected<std::string> shim = shim::printShim(library);
  if (!shim)
    return shim.takeError();
  Expected<std::string> code =
      compileAndLink(*shim, inputs.objects, inputs.flags, sys::path::filename(path));
  if (!code)
    return code.takeError();
  if (Error error = writeWithPayload(*code, library, inputs, file))
    return error;
  const std::string header = shim::printHeader(library, interfaceHeader());
  if (Error error = headerFile.write(0, {header.data(), header.size()}))
    return error;

  // Build tools take a fresh library to mean that its header is fresh too.
  if (Error error = headerFile.commit())
    return error;
  return file.commit();
}

} // namespace ingot
