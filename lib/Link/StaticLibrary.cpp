// Writes a static library: an `ar` archive of one object, in which only the model's own functions
// are global, so that several models and their runtimes fit in one program.

#include "Steps.h"

#include "ingot/Support/Error.h"

#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ELF/ELFObjcopy.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot {
namespace {

using Elf = object::ELF64LEFile;

/// `ar` has ten decimal digits for a member's size.
constexpr uint64_t kMostMemberBytes = 9'999'999'999;
constexpr uint64_t kMemberHeaderBytes = 60;

Expected<std::string> hideAllBut(ArrayRef<std::string> exported, StringRef code) {
  auto object = object::ELF64LEObjectFile::create(MemoryBufferRef(code, "code.o"));
  if (!object)
    return object.takeError();
  objcopy::ConfigManager config;
  for (const std::string &symbol : exported)
    cantFail(config.Common.SymbolsToKeepGlobal.addMatcher(objcopy::NameOrPattern::create(
        symbol, objcopy::MatchStyle::Literal, [](Error error) { return error; })));
  // The program's linker would merge C++'s inline functions with other objects', by their groups.
  cantFail(config.Common.ToRemove.addMatcher(objcopy::NameOrPattern::create(
      ".group", objcopy::MatchStyle::Literal, [](Error error) { return error; })));
  std::string result;
  raw_string_ostream os(result);
  if (Error error = objcopy::elf::executeObjcopyOnBinary(config.Common, config.ELF, *object, os))
    return error;
  return result;
}

/// Points the placeholders that runtime/core/note.h made at the payload.
Error describePayload(std::string &code, ArrayRef<Extent> extents, uint64_t start) {
  Expected<Elf> elf = Elf::create(code);
  if (!elf)
    return elf.takeError();
  Expected<Elf::Elf_Shdr_Range> sections = elf->sections();
  if (!sections)
    return sections.takeError();
  for (auto [name, extent] : zip_equal(kSectionNames, extents)) {
    const auto *found = find_if(*sections, [&](const Elf::Elf_Shdr &section) {
      return expectedToOptional(elf->getSectionName(section)) == (".lrodata" + name).str();
    });
    if (found == sections->end())
      return createStringError("it has no section for " + name);
    auto &section = const_cast<Elf::Elf_Shdr &>(*found);
    section.sh_flags = ELF::SHF_ALLOC | ELF::SHF_X86_64_LARGE;
    section.sh_offset = extent.offset - start;
    section.sh_size = extent.size;
    section.sh_addralign = plan::kAlignment;
  }
  return Error::success();
}

Error checkSize(uint64_t bytes) {
  if (bytes <= kMostMemberBytes)
    return Error::success();
  return makeError(Fault::Unsupported, "a static library cannot hold 10 GB; make a shared one, or "
                                       "compile with --weights external");
}

std::string memberHeader(StringRef name, uint64_t size) {
  return formatv("{0,-16}{1,-12}{1,-6}{1,-6}{2,-8}{3,-10}`\n", name, 0, 644, size);
}

/// The archive's magic and its index, padded so that the object after its header is aligned.
std::string printIndex(ArrayRef<std::string> symbols) {
  constexpr uint64_t kBefore = sizeof object::ArchiveMagic - 1 + kMemberHeaderBytes;
  const std::string names = join(symbols, StringRef("\0", 1)) + '\0';
  const uint64_t needed = (sizeof(uint32_t) * (1 + symbols.size())) + names.size();
  const uint64_t end = alignTo(kBefore + needed + kMemberHeaderBytes, 64) - kMemberHeaderBytes;

  std::string text = object::ArchiveMagic + memberHeader("/", end - kBefore);
  raw_string_ostream os(text);
  support::endian::Writer numbers(os, endianness::big);
  numbers.write<uint32_t>(symbols.size());
  numbers.write<uint32_t>(std::vector<uint32_t>(symbols.size(), end));
  os << names;
  text.resize(end);
  return text;
}

} // namespace

Error writeStaticLibrary(StringRef code, const shim::Sources &sources, const LinkInputs &inputs,
                         PendingFile &file) {
  // The exact size is known only once all has been written.
  if (Error error = checkSize(sources.keptEnd))
    return error;
  const std::string &name = sources.library.name;
  const std::string exported[] = {name + "_get_api", name + "_load"};
  std::string object;
  if (Error error = hideAllBut(exported, code).moveInto(object))
    return cannotUse(std::move(error));

  const std::string index = printIndex(exported);
  const uint64_t start = index.size() + kMemberHeaderBytes;
  Expected<SmallVector<Extent>> extents =
      writePayload(sources, inputs, file, start + object.size());
  if (!extents)
    return extents.takeError();
  if (Error error = describePayload(object, *extents, start))
    return cannotUse(std::move(error));
  const uint64_t end = extents->back().offset + extents->back().size;
  if (Error error = checkSize(end - start))
    return error;
  // The payload ends in padding, which nothing has written yet.
  if (Error error = file.write(end - 1, {'\0'}))
    return error;
  return file.write(0, asBytes(index + memberHeader("model.o/", end - start) + object));
}

} // namespace ingot
