// Writes a library's data. Through the assembler and the linker, weights would be copied several
// times and held in memory whole. Here they are written once, straight from where they are mapped.

#include "Steps.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/Progress.h"

#include <cstring>

using namespace llvm;

namespace ingot {
namespace {

/// Writes the sections one after another.
class SectionWriter {
public:
  SectionWriter(const shim::Sources &sources, const LinkInputs &inputs, PendingFile &file,
                uint64_t start)
      : sources(sources), inputs(inputs), file(file), end(start) {}

  Expected<SmallVector<Extent>> writeAll() {
    SmallVector<Extent> extents;
    for (auto write :
         {&SectionWriter::writeMetadata, &SectionWriter::writeKernels, &SectionWriter::writeStates,
          &SectionWriter::writeWeights, &SectionWriter::writeEnd}) {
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

  Error writeMetadata() { return append(asBytes(shim::printMetadata(library, &sources))); }

  /// Each image keeps its terminating zero, since it may be text.
  Error writeKernels() {
    return writeList(inputs.images.size(), [&](size_t index) -> Expected<ArrayRef<char>> {
      return ArrayRef(inputs.images[index].c_str(), inputs.images[index].size() + 1);
    });
  }

  /// A cache begins as zeros, which need not be stored. Nor need a state that has no file.
  Error writeStates() {
    return writeList(library.states.size(), [&](size_t index) -> Expected<ArrayRef<char>> {
      const shim::Source &state = sources.list[index];
      if (state.needed || !prim::GlobalOp(state.global).getFile())
        return ArrayRef<char>();
      Expected<ArrayRef<char>> bytes = contentsOf(inputs, state.global, state.bytes);
      if (bytes && isAllZeros(*bytes))
        return ArrayRef<char>();
      return bytes;
    });
  }

  Error writeWeights() {
    SmallVector<shim::Library::Storage> storages;
    if (sources.storage == WeightStorage::Embedded)
      append_range(storages, make_second_range(library.weights));
    for (const shim::Source &source : sources.list)
      if (source.kept >= 0)
        storages.push_back({source.global, source.kept, source.bytes});
    Progress progress("writing weights", sources.keptEnd);
    for (const shim::Library::Storage &weight : storages) {
      Expected<ArrayRef<char>> bytes = contentsOf(inputs, weight.global, weight.bytes);
      if (!bytes)
        return bytes.takeError();
      if (Error error = file.write(end + weight.offset, *bytes))
        return error;
      progress.advance(weight.bytes);
    }
    end += sources.keptEnd;
    return sources.storage == WeightStorage::Originals ? writeEmbeddedFile() : Error::success();
  }

  Error writeEmbeddedFile() {
    const uint64_t start = end + plan::kAlignment;
    Expected<uint64_t> length = writeWeightsFile(sources, inputs, file, start);
    if (!length)
      return length.takeError();
    return file.write(std::exchange(end, start + *length), asBytes<uint64_t>(*length));
  }

  /// runtime/core/payload.c looks for it, to tell whether a copy of the library is complete.
  Error writeEnd() { return append(asBytes("ingot end")); }

  const shim::Sources &sources;
  const shim::Library &library = sources.library;
  const LinkInputs &inputs;
  PendingFile &file;
  uint64_t end;
};

} // namespace

Expected<ArrayRef<char>> contentsOf(const LinkInputs &inputs, prim::GlobalOp global,
                                    int64_t bytes) {
  if (bytes == 0)
    return ArrayRef<char>();
  Expected<ArrayRef<char>> contents = inputs.bytesOf(global);
  if (!contents)
    return contents;
  if (std::ssize(*contents) < bytes)
    return makeError(Fault::BadInput, "the weight " + global.getSymName() + " needs " +
                                          Twine(bytes) + " bytes, but its file has " +
                                          Twine(contents->size()));
  return contents->take_front(bytes);
}

bool isAllZeros(ArrayRef<char> bytes) {
  return bytes.empty() ||
         (bytes.front() == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Expected<SmallVector<Extent>> writePayload(const shim::Sources &sources, const LinkInputs &inputs,
                                           PendingFile &file, uint64_t start) {
  return SectionWriter(sources, inputs, file, start).writeAll();
}

} // namespace ingot
