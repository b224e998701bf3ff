#include "ingot/Driver/TextFile.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace ingot {

Expected<std::string> decodeText(StringRef bytes) {
  std::string text;
  if (!hasUTF16ByteOrderMark({bytes.data(), bytes.size()})) {
    bytes.consume_front("\xef\xbb\xbf");
    text = bytes;
  } else {
    std::vector<UTF16> units(bytes.size() / sizeof(UTF16));
    std::memcpy(units.data(), bytes.data(), units.size() * sizeof(UTF16));
    if (bytes.size() % sizeof(UTF16) != 0 || !convertUTF16ToUTF8String(units, text))
      return createStringError("it is damaged UTF-16");
  }
  if (StringRef(text).contains('\0'))
    return createStringError("it is not text in UTF-8, nor in UTF-16 with a byte-order mark");
  return text;
}

Expected<std::string> readTextFile(StringRef path, size_t mostMegabytes) {
  constexpr size_t kPieceBytes = 64 << 10;
  Expected<sys::fs::file_t> file = sys::fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  const scope_exit close([&] { std::ignore = sys::fs::closeFile(*file); });
  // Only reading tells the size of a pipe.
  std::string bytes;
  for (size_t count = 1; count > 0;) {
    const size_t have = bytes.size();
    if (have > mostMegabytes << 20)
      return createStringError("it has more than " + Twine(mostMegabytes) + " MiB");
    bytes.resize(have + kPieceBytes);
    if (Error error = sys::fs::readNativeFile(*file, {&bytes[have], kPieceBytes}).moveInto(count))
      return error;
    bytes.resize(have + count);
  }
  return decodeText(bytes);
}

} // namespace ingot
