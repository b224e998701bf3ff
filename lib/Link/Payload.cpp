// Appends a library's data to its code as one read-only segment.
//
// Through the assembler and the linker, weights would be copied several times and held in memory
// whole. Here they are written once, straight from where they are mapped. The segment comes last,
// so code never has to reach across it, and it has section headers, so `strip` keeps it.

#include "Steps.h"

#include "ingot/Support/Error.h"

#include "llvm/Object/ELF.h"

#include <cstring>

using namespace llvm;

namespace ingot {
namespace {

using Elf = object::ELF64LEFile;

constexpr uint64_t kPageBytes = 4096;
/// The order and the note's layout are those of runtime/core/payload.c.
constexpr StringLiteral kSectionNames[] = {kMetadataSection, ".ingot.kernels", ".ingot.state",
                                           ".ingot.weights"};
constexpr uint64_t kNoteHeaderBytes = 20;

template <typename T>
ArrayRef<char> asBytes(ArrayRef<T> items) {
  return {reinterpret_cast<const char *>(items.data()), items.size() * sizeof(T)};
}

ArrayRef<char> asBytes(StringRef text) { return {text.data(), text.size()}; }

struct Extent {
  uint64_t offset;
  uint64_t size;
};

/// Writes the sections one after another.
class SectionWriter {
public:
  SectionWriter(const shim::Library &library, const LinkInputs &inputs, PendingFile &file,
                uint64_t start)
      : library(library), inputs(inputs), file(file), end(start) {}

  Expected<SmallVector<Extent>> writeAll() {
    SmallVector<Extent> extents;
    for (auto write : {&SectionWriter::writeMetadata, &SectionWriter::writeKernels,
                       &SectionWriter::writeStates, &SectionWriter::writeWeights}) {
      const uint64_t start = end = alignTo(end, kPageBytes);
      if (Error error = (this->*write)())
        return error;
      // Tools drop empty sections, and vector loads may look a little past the last weight.
      end = alignTo(end, plan::kAlignment) + plan::kAlignment;
      extents.push_back({start, end - start});
    }
    return extents;
  }

private:
  Error append(ArrayRef<char> bytes) {
    end += bytes.size();
    return file.write(end - bytes.size(), bytes);
  }

  /// A table of offsets, then the items. An empty item is left out, and has the offset 0.
  Error writeList(size_t count, function_ref<Expected<ArrayRef<char>>(size_t)> getItem) {
    const uint64_t start = end;
    std::vector<uint64_t> offsets(count);
    end += count * sizeof(uint64_t);
    for (auto [index, offset] : enumerate(offsets)) {
      Expected<ArrayRef<char>> item = getItem(index);
      if (!item)
        return item.takeError();
      if (item->empty())
        continue;
      end = alignTo(end, plan::kAlignment);
      offset = end - start;
      if (Error error = append(*item))
        return error;
    }
    return file.write(start, asBytes<uint64_t>(offsets));
  }

  Expected<ArrayRef<char>> contentsOf(shim::Library::Storage storage) const {
    // A state without a file starts as zeros.
    if (storage.bytes == 0 || (storage.global.getState() && !storage.global.getFile()))
      return ArrayRef<char>();
    Expected<ArrayRef<char>> bytes = inputs.bytesOf(storage.global);
    if (!bytes)
      return bytes;
    if (std::ssize(*bytes) < storage.bytes)
      return makeError(Fault::BadInput, "the weight " + storage.global.getSymName() + " needs " +
                                            Twine(storage.bytes) + " bytes, but its file has " +
                                            Twine(bytes->size()));
    return bytes->take_front(storage.bytes);
  }

  Error writeMetadata() { return append(asBytes(shim::printMetadata(library))); }

  /// Each image keeps its terminating zero, since it may be text.
  Error writeKernels() {
    return writeList(inputs.images.size(), [&](size_t index) -> Expected<ArrayRef<char>> {
      return ArrayRef(inputs.images[index].c_str(), inputs.images[index].size() + 1);
    });
  }

  /// A cache begins as zeros, which need not be stored.
  Error writeStates() {
    const auto states = library.states.getArrayRef();
    return writeList(states.size(), [&](size_t index) -> Expected<ArrayRef<char>> {
      Expected<ArrayRef<char>> bytes = contentsOf(states[index].second);
      if (bytes && !bytes->empty() && bytes->front() == 0 &&
          std::memcmp(bytes->data(), bytes->data() + 1, bytes->size() - 1) == 0)
        return ArrayRef<char>();
      return bytes;
    });
  }

  Error writeWeights() {
    for (const shim::Library::Storage &weight : make_second_range(library.weights)) {
      Expected<ArrayRef<char>> bytes = contentsOf(weight);
      if (!bytes)
        return bytes.takeError();
      if (Error error = file.write(end + weight.offset, *bytes))
        return error;
    }
    end += library.weightBytes;
    return Error::success();
  }

  const shim::Library &library;
  const LinkInputs &inputs;
  PendingFile &file;
  uint64_t end;
};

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

Error writeWithPayload(StringRef code, const shim::Library &library, const LinkInputs &inputs,
                       PendingFile &file) {
  Headers headers;
  if (Error error = headers.read(code))
    return makeError(Fault::Environment,
                     "the system's linker made a library that ingot cannot use: " +
                         toString(std::move(error)));
  if (Error error = file.write(0, asBytes(code)))
    return error;
  Expected<SmallVector<Extent>> extents =
      SectionWriter(library, inputs, file, code.size()).writeAll();
  if (!extents)
    return extents.takeError();
  headers.addPayload(*extents);
  return headers.write(file, extents->back().offset + extents->back().size);
}

} // namespace ingot
