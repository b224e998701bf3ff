// NumPy's .npz format: a zip archive of .npy files.

#include "Formats.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

using namespace llvm;

namespace ingot::tensorfile {
namespace {

/// minizip counts the bytes of one read or write in 32 bits.
constexpr size_t kPieceBytes = 1 << 20;
/// Past this, NumPy writes 64-bit sizes and offsets, which some releases of minizip misread.
constexpr uint64_t kMostBytes = uint64_t(2) << 30;
constexpr size_t kMostArrays = 10000;

/// Memory that minizip takes for a file. It reads `contents`, and writes `written`.
struct MemoryFile {
  StringRef contents;
  std::string written;
  uint64_t position = 0;

  static MemoryFile &of(void *stream) { return *static_cast<MemoryFile *>(stream); }

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void *self, const void *, int) { return self; };
    table.zclose_file = table.zerror_file = [](void *, void *) { return 0; };
    table.ztell64_file = [](void *, void *stream) -> ZPOS64_T { return of(stream).position; };
    table.zseek64_file = [](void *, void *stream, ZPOS64_T offset, int origin) -> long {
      MemoryFile &file = of(stream);
      file.position = offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? file.position
                                : origin == ZLIB_FILEFUNC_SEEK_END ? file.contents.size()
                                                                   : 0);
      return 0;
    };
    table.zread_file = [](void *, void *stream, void *to, uLong size) -> uLong {
      StringRef piece = of(stream).contents.substr(of(stream).position, size);
      copy(piece, static_cast<char *>(to));
      of(stream).position += piece.size();
      return piece.size();
    };
    table.zwrite_file = [](void *, void *stream, const void *from, uLong size) -> uLong {
      MemoryFile &file = of(stream);
      file.written.replace(file.position, size, static_cast<const char *>(from), size);
      file.contents = file.written;
      file.position += size;
      return size;
    };
    return table;
  }
};

/// Calls `visit` with each member as the current one.
Error forEachMember(unzFile zip, function_ref<Error(const unz_file_info64 &)> visit) {
  for (int status = unzGoToFirstFile(zip); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip)) {
    unz_file_info64 info;
    if (status != UNZ_OK || unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0))
      return malformed("the zip archive is damaged");
    if (Error error = visit(info))
      return error;
  }
  return Error::success();
}

Error checkLimits(unzFile zip) {
  uint64_t count = 0, bytes = 0;
  return forEachMember(zip, [&](const unz_file_info64 &info) -> Error {
    bytes = SaturatingAdd<uint64_t>(bytes, info.uncompressed_size);
    if (++count > kMostArrays || bytes > kMostBytes)
      return malformed(formatv("a .npz file may hold {0} arrays and {1} GiB; use .safetensors",
                               kMostArrays, kMostBytes >> 30));
    return Error::success();
  });
}

Expected<HostTensor> readMember(unzFile zip, const unz_file_info64 &info) {
  unz_file_info64 again;
  std::string name(info.size_filename, '\0');
  if (unzGetCurrentFileInfo64(zip, &again, name.data(), name.size(), nullptr, 0, nullptr, 0) ||
      unzOpenCurrentFile(zip))
    return malformed("the zip archive is damaged, or not compressed with deflate");
  if (StringRef(name).contains('\0'))
    return malformed("the zip archive is damaged");

  // Memory grows with what is really there, and never past the size that the archive claims.
  std::string contents;
  int count = 1;
  while (count > 0 && contents.size() < info.uncompressed_size) {
    const size_t have = contents.size();
    contents.resize(std::min<uint64_t>(have + kPieceBytes, info.uncompressed_size));
    count = unzReadCurrentFile(zip, &contents[have], contents.size() - have);
    contents.resize(have + std::max(count, 0));
  }
  if (unzCloseCurrentFile(zip) != UNZ_OK || count <= 0)
    return malformed(name + " is damaged");

  Expected<HostTensor> tensor = readNpy(contents);
  if (!tensor)
    return malformed(name + ": " + toString(tensor.takeError()));
  StringRef stem = name;
  stem.consume_back(".npy");
  tensor->name = stem;
  return tensor;
}

bool writeMember(zipFile zip, StringRef name, StringRef header, StringRef data) {
  zip_fileinfo info{};
  info.tmz_date.tm_year = 1980; // The format's first day, so that equal tensors give equal files.
  info.tmz_date.tm_mday = 1;
  bool large = header.size() + data.size() >= UINT32_MAX;
  constexpr unsigned kNameIsUtf8 = 1 << 11;
  if (zipOpenNewFileInZip4_64(zip, (name + ".npy").str().c_str(), &info, nullptr, 0, nullptr, 0,
                              nullptr, /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0,
                              /*password=*/nullptr, 0,
                              /*versionMadeBy=*/0, kNameIsUtf8, large))
    return false;
  for (StringRef part : {header, data})
    for (; !part.empty(); part = part.substr(kPieceBytes))
      if (zipWriteInFileInZip(zip, part.data(), std::min(part.size(), kPieceBytes)))
        return false;
  return zipCloseFileInZip(zip) == ZIP_OK;
}

} // namespace

Expected<std::vector<HostTensor>> readNpz(StringRef bytes) {
  std::vector<HostTensor> tensors;
  // minizip refuses an archive that has no members.
  if (bytes.starts_with("PK\5\6"))
    return tensors;

  MemoryFile file{bytes};
  zlib_filefunc64_def functions = file.functions();
  unzFile zip = unzOpen2_64("", &functions);
  if (!zip)
    return malformed("the zip archive is truncated or damaged");
  scope_exit close([&] { unzClose(zip); });

  if (Error error = checkLimits(zip))
    return error;
  if (Error error = forEachMember(zip, [&](const unz_file_info64 &info) {
        return readMember(zip, info).moveInto(tensors.emplace_back());
      }))
    return error;
  return tensors;
}

Error writeNpz(ArrayRef<HostTensor> tensors, raw_ostream &os) {
  std::vector<std::string> headers;
  for (const HostTensor &tensor : tensors) {
    if (tensor.name.size() + strlen(".npy") > UINT16_MAX || StringRef(tensor.name).contains('\0'))
      return malformed("a .npz file cannot hold an array named '" + tensor.name + "'");
    if (Error error = npyHeader(tensor).moveInto(headers.emplace_back()))
      return error;
  }

  MemoryFile file;
  zlib_filefunc64_def functions = file.functions();
  zipFile zip = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  bool written = zip != nullptr;
  for (auto [tensor, header] : zip_equal(tensors, headers))
    written = written && writeMember(zip, tensor.name, header, bytesOf(tensor));
  if (zipClose(zip, nullptr) != ZIP_OK || !written)
    return makeError(Fault::Environment, "out of memory for the zip archive");
  os << file.written;
  return Error::success();
}

} // namespace ingot::tensorfile
