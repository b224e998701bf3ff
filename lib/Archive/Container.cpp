// The files of a zip archive or a folder.

#include "Container.h"

#include "Errors.h"
#include "Foreign.h"
#include "Limits.h"
#include "ingot/Support/InputFile.h"
#include "ingot/Support/Scratch.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/FileSystem.h"

#include <cstring>
#include <minizip/unzip.h>
#include <zlib.h>

using namespace llvm;

namespace ingot::archive {
namespace {

/// Lets minizip read from memory.
struct MemoryStream {
  StringRef bytes;
  uint64_t position = 0;

  static MemoryStream &from(voidpf stream) { return *static_cast<MemoryStream *>(stream); }

  zlib_filefunc64_def callbacks() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](voidpf self, const void *, int) { return self; };
    table.zread_file = [](voidpf, voidpf stream, void *out, uLong size) -> uLong {
      StringRef part = from(stream).bytes.substr(from(stream).position, size);
      std::memcpy(out, part.data(), part.size());
      from(stream).position += part.size();
      return part.size();
    };
    table.ztell64_file = [](voidpf, voidpf stream) -> ZPOS64_T { return from(stream).position; };
    table.zseek64_file = [](voidpf, voidpf stream, ZPOS64_T offset, int origin) -> long {
      MemoryStream &self = from(stream);
      if (origin == ZLIB_FILEFUNC_SEEK_CUR)
        offset += self.position;
      else if (origin == ZLIB_FILEFUNC_SEEK_END)
        offset += self.bytes.size();
      if (offset > self.bytes.size())
        return -1;
      self.position = offset;
      return 0;
    };
    table.zclose_file = [](voidpf, voidpf) { return 0; };
    table.zerror_file = [](voidpf, voidpf) { return 0; };
    return table;
  }
};

Expected<std::unique_ptr<MemoryBuffer>> mapFile(StringRef path) {
  auto buffer = mapInput(path);
  if (!buffer)
    return badInput("cannot be read: " + buffer.getError().message());
  return std::move(*buffer);
}

/// zlib counts in 32 bits, so both sides are fed in pieces.
bool inflateExactly(StringRef input, MutableArrayRef<char> output) {
  constexpr size_t piece = size_t{1} << 30;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    return false;
  stream.next_in = const_cast<Bytef *>(input.bytes_begin());
  stream.next_out = reinterpret_cast<Bytef *>(output.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min(piece, input.size() - stream.total_in);
    stream.avail_out = std::min(piece, output.size() - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  bool complete = status == Z_STREAM_END && stream.total_out == output.size();
  inflateEnd(&stream);
  return complete;
}

struct Placement {
  /// After decompression.
  uint64_t size;
  StringRef stored;
};

/// Finds the bytes of the file whose record in the table of contents begins at `record`. minizip
/// cannot be asked: on 64-bit machines its version 1.1 ignores the zip64 fields, which hold every
/// size and offset past 4 GiB.
std::optional<Placement> locate(StringRef zip, uint64_t record) {
  constexpr uint64_t recordSize = 46, headerSize = 30, zip64Tag = 1, headerMagic = 0x04034b50;
  DataExtractor data(zip, /*IsLittleEndian=*/true, /*AddressSize=*/0);
  // Gives zero past the end.
  auto field = [&](uint64_t offset, uint32_t bytes) { return data.getUnsigned(&offset, bytes); };

  uint64_t size = field(record + 24, 4), storedSize = field(record + 20, 4);
  uint64_t header = field(record + 42, 4);
  uint64_t extra = record + recordSize + field(record + 28, 2), end = extra + field(record + 30, 2);
  while (extra < end && field(extra, 2) != zip64Tag)
    extra += 4 + field(extra + 2, 2);
  uint64_t next = extra + 4;
  for (uint64_t *value : {&size, &storedSize, &header})
    if (*value == UINT32_MAX && next < end)
      *value = data.getU64(&next);

  if (field(header, 4) != headerMagic)
    return std::nullopt;
  StringRef stored =
      zip.substr(header + headerSize + field(header + 26, 2) + field(header + 28, 2), storedSize);
  return stored.size() == storedSize ? std::optional(Placement{size, stored}) : std::nullopt;
}

Error tooManyFiles() { return pastLimit("it holds more than " + Twine(kMaxFiles) + " files"); }

} // namespace

Expected<std::unique_ptr<Container>> Container::open(StringRef path) {
  auto container = std::make_unique<Container>();
  if (sys::fs::is_directory(path)) {
    if (Error error = container->listFolder(path))
      return error;
    return container;
  }
  if (Error error = mapFile(path).moveInto(container->mapping))
    return error;
  StringRef bytes = container->mapping->getBuffer();
  if (!bytes.starts_with("PK"))
    return badInput(describeForeignFile(bytes));
  container->bytesLeft = kUnpackedAllowance + kMaxUnpackedRatio * bytes.size();
  if (Error error = container->listZip(bytes, ""))
    return error;
  return container;
}

Error Container::mount(StringRef name) {
  Expected<StringRef> bytes = read(name);
  if (!bytes)
    return bytes.takeError();
  return listZip(*bytes, (name + "/").str());
}

Error Container::checkRoom(StringRef name) {
  if (name.size() > kMaxNameBytes)
    return pastLimit("the name of a file is longer than " + Twine(kMaxNameBytes) + " bytes");
  return ++seen > kMaxFiles ? tooManyFiles() : Error::success();
}

Error Container::listZip(StringRef bytes, StringRef prefix) {
  MemoryStream stream{bytes};
  zlib_filefunc64_def callbacks = stream.callbacks();
  unzFile zip = unzOpen2_64("", &callbacks);
  if (!zip && !prefix.empty())
    return damaged(prefix.drop_back() + " is not a zip archive");
  if (!zip)
    return badInput("is truncated: it begins as a zip archive, but its " + Twine(bytes.size()) +
                    " bytes end before the table of contents. Copy or export it again");
  scope_exit close([&] { unzClose(zip); });
  if (unz_global_info64 all;
      unzGetGlobalInfo64(zip, &all) == UNZ_OK && all.number_entry > kMaxFiles)
    return tooManyFiles();

  std::vector<char> nameBuffer(UINT16_MAX); // minizip-ng takes this size in 16 bits.
  int status = unzGoToFirstFile(zip);
  for (; status == UNZ_OK; status = unzGoToNextFile(zip)) {
    unz_file_info64 info;
    if (unzGetCurrentFileInfo64(zip, &info, nameBuffer.data(), nameBuffer.size(), nullptr, 0,
                                nullptr, 0) != UNZ_OK)
      break;
    std::string name = (prefix + StringRef(nameBuffer.data(), info.size_filename)).str();
    if (Error error = checkRoom(name))
      return error;
    // As some of the archivers of Windows write them.
    llvm::replace(name, '\\', '/');
    if (StringRef(name).ends_with("/") || isLitter(name))
      continue;
    if (info.flag & 1)
      return badInput("is encrypted");
    bool deflated = info.compression_method == Z_DEFLATED;
    if (!deflated && info.compression_method != 0)
      return badInput("compresses " + name + " by zip method " + Twine(info.compression_method) +
                      "; only stored and deflated files can be read");
    std::optional<Placement> place = locate(bytes, unzGetOffset64(zip));
    if (!place)
      return damaged(name + " is not where the table of contents says");
    // Deflate cannot pack more than 1032 bytes into one.
    if (deflated ? place->size / 1032 > place->stored.size() : place->size != place->stored.size())
      return damaged(name + " does not have the size that the table of contents says");
    if (place->size > bytesLeft)
      return pastLimit("with " + name + ", it unpacks to more than " + Twine(kMaxUnpackedRatio) +
                       " times its size. If you trust it, unzip it and give the folder");
    bytesLeft -= place->size;
    auto [position, isNew] = entries.try_emplace(name);
    if (!isNew)
      return damaged("it holds two files named " + name);
    Entry &entry = position->second;
    entry.size = place->size;
    entry.checksum = info.crc;
    entry.deflated = deflated;
    entry.stored = place->stored;
  }
  if (status != UNZ_END_OF_LIST_OF_FILE)
    return damaged("its zip table of contents cannot be read");
  return Error::success();
}

Error Container::listFolder(StringRef path) {
  // Deep enough for ROOT/data/weights/FILE; a mistyped path must not walk a whole disk.
  constexpr int maxDepth = 3;
  std::error_code failure;
  for (sys::fs::recursive_directory_iterator it(path, failure), end; it != end && !failure;
       it.increment(failure)) {
    if (it.level() == maxDepth)
      it.no_push();
    StringRef name = StringRef(it->path()).drop_front(path.size()).ltrim('/');
    if (Error error = checkRoom(name))
      return error;
    ErrorOr<sys::fs::basic_file_status> status = it->status();
    if (!status || status->type() != sys::fs::file_type::regular_file || isLitter(name))
      continue;
    Entry &entry = entries[name.str()];
    entry.size = status->getSize();
    entry.path = it->path();
  }
  return failure ? badInput("cannot be read: " + failure.message()) : Error::success();
}

std::vector<StringRef> Container::names() const {
  std::vector<StringRef> result;
  result.reserve(entries.size());
  for (const auto &[name, entry] : entries)
    result.emplace_back(name);
  return result;
}

std::optional<uint64_t> Container::sizeOf(StringRef name) const {
  auto found = entries.find(std::string_view(name));
  return found == entries.end() ? std::nullopt : std::optional(found->second.size);
}

Expected<StringRef> Container::read(StringRef name) const {
  auto found = entries.find(std::string_view(name));
  if (found == entries.end())
    return damaged(name + " is missing");
  const Entry &entry = found->second;
  std::scoped_lock lock(entry.mutex);
  if (!entry.contents)
    if (Error error = load(name, entry).moveInto(entry.contents))
      return error;
  return *entry.contents;
}

Expected<StringRef> Container::load(StringRef name, const Entry &entry) {
  if (!entry.path.empty()) {
    if (Error error = mapFile(entry.path).moveInto(entry.owned))
      return error;
  } else if (entry.deflated) {
    std::unique_ptr<WritableMemoryBuffer> buffer;
    if (Error error = allocateScratch(entry.size).moveInto(buffer))
      return handleErrors(std::move(error), [&](const UserError &cause) {
        return makeError(cause.fault, "cannot be decompressed: " + cause.text);
      });
    if (!inflateExactly(entry.stored, buffer->getBuffer()))
      return damaged(name + " cannot be decompressed");
    entry.owned = std::move(buffer);
  }
  StringRef contents = entry.owned ? entry.owned->getBuffer() : entry.stored;
  if (contents.size() != entry.size)
    return badInput("changed while it was being read");
  if (isGitLfsPointer(contents))
    return badInput("holds a Git LFS pointer in place of " + name +
                    ". Fetch that with `git lfs pull`");
  if (entry.checksum && crc32_z(0, contents.bytes_begin(), contents.size()) != entry.checksum)
    return damaged(name + " does not match its checksum");
  return contents;
}

} // namespace ingot::archive
