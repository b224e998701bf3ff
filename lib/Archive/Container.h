// The files of a zip archive or a folder.

#ifndef INGOT_LIB_ARCHIVE_CONTAINER_H
#define INGOT_LIB_ARCHIVE_CONTAINER_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <map>
#include <mutex>

namespace ingot::archive {

/// Files are mapped, not copied; only a compressed one is inflated into scratch. Messages leave
/// out the container's own path, which the caller puts in front.
class Container {
public:
  /// Opens a zip file, or a folder into which one was unpacked.
  static llvm::Expected<std::unique_ptr<Container>> open(llvm::StringRef path);

  /// Lists the files of the zip archive `name` too, as "name/...".
  llvm::Error mount(llvm::StringRef name);

  /// Sorted.
  std::vector<llvm::StringRef> names() const;
  std::optional<uint64_t> sizeOf(llvm::StringRef name) const;
  bool contains(llvm::StringRef name) const { return sizeOf(name).has_value(); }

  /// Verifies the file's checksum on first use. Safe to call from several threads.
  llvm::Expected<llvm::StringRef> read(llvm::StringRef name) const;

private:
  struct Entry {
    uint64_t size = 0;
    /// Zero if the writer computed none.
    uint32_t checksum = 0;
    bool deflated = false;
    /// The bytes as the zip archive holds them.
    llvm::StringRef stored;
    /// Set instead of `stored` for a file in a folder.
    std::string path;

    mutable std::mutex mutex;
    mutable std::optional<llvm::StringRef> contents;
    mutable std::unique_ptr<llvm::MemoryBuffer> owned;
  };

  llvm::Error checkRoom(llvm::StringRef name);
  llvm::Error listZip(llvm::StringRef bytes, llvm::StringRef prefix);
  llvm::Error listFolder(llvm::StringRef path);
  static llvm::Expected<llvm::StringRef> load(llvm::StringRef name, const Entry &entry);

  std::unique_ptr<llvm::MemoryBuffer> mapping;
  std::map<std::string, Entry, std::less<>> entries;
  /// How many files and folders have been seen, and how many more bytes zipped ones may hold.
  uint64_t seen = 0, bytesLeft = 0;
};

} // namespace ingot::archive

#endif
