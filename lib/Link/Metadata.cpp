#include "ingot/Link/Metadata.h"

#include "Steps.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/InputFile.h"

#include "llvm/Object/Archive.h"
#include "llvm/Object/ELF.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace ingot {

/// Empty if the file is sound but has no such section.
static Expected<StringRef> findMetadata(StringRef bytes) {
  Expected<object::ELF64LEFile> elf = object::ELF64LEFile::create(bytes);
  if (!elf)
    return elf.takeError();
  auto sections = elf->sections();
  if (!sections)
    return sections.takeError();
  for (const auto &section : *sections) {
    Expected<StringRef> name = elf->getSectionName(section);
    if (!name)
      return name.takeError();
    if (!name->ends_with(kMetadataSection))
      continue;
    Expected<ArrayRef<char>> contents = elf->getSectionContentsAsArray<char>(section);
    if (!contents)
      return contents.takeError();
    return StringRef(contents->data(), contents->size()).split('\0').first;
  }
  return "";
}

/// Empty if the archive is damaged.
static StringRef firstMemberOf(MemoryBufferRef buffer) {
  const auto archive = expectedToOptional(object::Archive::create(buffer));
  if (!archive)
    return "";
  Error error = Error::success();
  const object::Archive::child_iterator first = (*archive)->child_begin(error);
  if (errorToBool(std::move(error)) || first == (*archive)->child_end())
    return "";
  return expectedToOptional(first->getBuffer()).value_or("");
}

Expected<std::string> readMetadata(StringRef path) {
  auto buffer = mapInput(path);
  if (!buffer)
    return makeError(Fault::BadInput, "cannot read " + path + ": " + buffer.getError().message());
  StringRef bytes = (*buffer)->getBuffer();
  if (bytes.starts_with(object::ArchiveMagic)) {
    bytes = firstMemberOf(**buffer);
    if (bytes.empty())
      return makeError(Fault::BadInput, path + " is truncated or damaged");
  }
  if (!bytes.starts_with(ELF::ElfMagic) ||
      object::getElfArchType(bytes) !=
          std::pair<uint8_t, uint8_t>(ELF::ELFCLASS64, ELF::ELFDATA2LSB))
    return makeError(Fault::BadInput, path + " is not a 64-bit shared library");

  Expected<StringRef> metadata = findMetadata(bytes);
  if (!metadata)
    return makeError(Fault::BadInput,
                     path + " is truncated or damaged: " + toString(metadata.takeError()));
  if (metadata->empty())
    return makeError(Fault::BadInput, path + " was not compiled by ingot");
  StringRef rest = *metadata;
  int format = 0;
  if (rest.consume_front(R"({"format":)") && !rest.consumeInteger(10, format) &&
      format > shim::kMetadataFormat)
    return makeError(Fault::BadInput, path + " has format " + Twine(format) +
                                          ", which is newer than this ingot reads; upgrade ingot");
  return metadata->str();
}

std::optional<std::string> findStaleHeader(StringRef path, StringRef fingerprint) {
  const std::string header = shim::headerPath(path);
  if (!sys::fs::is_regular_file(header))
    return std::nullopt;
  const auto text = MemoryBuffer::getFile(header);
  const StringRef theirs = text ? shim::fingerprintOf((*text)->getBuffer()) : "";
  return theirs.empty() || theirs == fingerprint ? std::nullopt : std::optional(header);
}

} // namespace ingot
