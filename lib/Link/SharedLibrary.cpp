// Appends a shared library's data to its code as one read-only segment. The segment comes last, so
// code never has to reach across it, and it has section headers, so `strip` keeps it.

#include "Steps.h"

#include "llvm/Object/ELF.h"

using namespace llvm;

namespace ingot {
namespace {

using Elf = object::ELF64LEFile;

/// The note's layout is that of runtime/core/note.h.
constexpr uint64_t kNoteHeaderBytes = 20;

/// The headers of the linked code, and the changes that describe the payload in them.
class Headers {
public:
  Error read(StringRef code) {
    Expected<Elf> elf = Elf::create(code);
    if (!elf)
      return elf.takeError();
    header = elf->getHeader();
    Expected<Elf::Elf_Phdr_Range> oldSegments = elf->program_headers();
    if (!oldSegments)
      return oldSegments.takeError();
    Expected<Elf::Elf_Shdr_Range> oldSections = elf->sections();
    if (!oldSections)
      return oldSections.takeError();
    Expected<StringRef> oldNames = elf->getSectionStringTable(*oldSections);
    if (!oldNames)
      return oldNames.takeError();
    segments.assign(*oldSegments);
    sections.assign(*oldSections);
    names = oldNames->str();

    auto *section = find_if(sections, [&](const Elf::Elf_Shdr &candidate) {
      return candidate.sh_name < names.size() &&
             StringRef(&names[candidate.sh_name]) == ".note.ingot";
    });
    if (section == sections.end())
      return createStringError("it has no .note.ingot section");
    note = *section;
    // The table of segments cannot grow, but nothing needs the note to have one.
    auto *spare = find_if(segments, [&](const Elf::Elf_Phdr &segment) {
      return segment.p_type == ELF::PT_NOTE && note.sh_addr - segment.p_vaddr < segment.p_memsz;
    });
    if (spare == segments.end())
      return createStringError("its .note.ingot section is in no PT_NOTE segment");
    segments.erase(spare);
    return Error::success();
  }

  void addPayload(ArrayRef<Extent> extents) {
    Elf::Elf_Phdr segment{};
    segment.p_type = ELF::PT_LOAD;
    segment.p_flags = ELF::PF_R;
    segment.p_offset = extents.front().offset;
    segment.p_filesz = extents.back().offset + extents.back().size - segment.p_offset;
    segment.p_memsz = segment.p_filesz;
    segment.p_align = kPageBytes;
    // Loadable segments are listed by address.
    auto *after = find_if(reverse(segments), [](const Elf::Elf_Phdr &other) {
                    return other.p_type == ELF::PT_LOAD;
                  }).base();
    segment.p_vaddr = alignTo(after[-1].p_vaddr + after[-1].p_memsz, kPageBytes);
    segment.p_paddr = segment.p_vaddr;
    segments.insert(after, segment);

    for (auto [name, extent] : zip_equal(kSectionNames, extents)) {
      Elf::Elf_Shdr section{};
      section.sh_name = names.size();
      section.sh_type = ELF::SHT_PROGBITS;
      section.sh_flags = ELF::SHF_ALLOC;
      section.sh_addr = segment.p_vaddr + extent.offset - segment.p_offset;
      section.sh_offset = extent.offset;
      section.sh_size = extent.size;
      section.sh_addralign = kPageBytes;
      sections.push_back(section);
      names += name.str() + '\0';
      distances.push_back(section.sh_addr - note.sh_addr);
    }
  }

  /// The grown tables of sections and of their names go at `end`.
  Error write(PendingFile &file, uint64_t end) {
    header.e_shoff = end;
    header.e_shnum = sections.size();
    Elf::Elf_Shdr &nameSection = sections[header.e_shstrndx];
    nameSection.sh_offset = end + (sections.size() * sizeof(Elf::Elf_Shdr));
    nameSection.sh_size = names.size();
    const std::pair<uint64_t, ArrayRef<char>> pieces[] = {
        {0, asBytes<Elf::Elf_Ehdr>(header)},
        {header.e_phoff, asBytes<Elf::Elf_Phdr>(segments)},
        {note.sh_offset + kNoteHeaderBytes, asBytes<uint64_t>(distances)},
        {header.e_shoff, asBytes<Elf::Elf_Shdr>(sections)},
        {nameSection.sh_offset, asBytes(names)}};
    for (auto [offset, bytes] : pieces)
      if (Error error = file.write(offset, bytes))
        return error;
    return Error::success();
  }

private:
  Elf::Elf_Ehdr header{};
  Elf::Elf_Shdr note{};
  SmallVector<Elf::Elf_Phdr> segments;
  SmallVector<Elf::Elf_Shdr> sections;
  std::string names;
  SmallVector<uint64_t> distances;
};

} // namespace

Error writeSharedLibrary(StringRef code, const shim::Sources &sources, const LinkInputs &inputs,
                         PendingFile &file) {
  Headers headers;
  if (Error error = headers.read(code))
    return cannotUse(std::move(error));
  if (Error error = file.write(0, asBytes(code)))
    return error;
  Expected<SmallVector<Extent>> extents = writePayload(sources, inputs, file, code.size());
  if (!extents)
    return extents.takeError();
  headers.addPayload(*extents);
  return headers.write(file, extents->back().offset + extents->back().size);
}

} // namespace ingot
