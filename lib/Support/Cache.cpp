// An entry is its value and then a checksum of key and value. An entry in any other format
// therefore counts as damaged, and is made again.

#include "ingot/Support/Cache.h"

#include "ingot/Support/PendingFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>

using namespace llvm;
namespace fs = sys::fs;

namespace ingot {
namespace {

/// Empty if there is to be no cache. runtime/lazy/cache.c has the same rule.
std::string findFolder() {
  for (auto [variable, suffix] :
       {std::pair("INGOT_CACHE", ""), {"XDG_CACHE_HOME", "/ingot"}, {"HOME", "/.cache/ingot"}})
    if (const std::string root = sys::Process::GetEnv(variable).value_or(""); !root.empty())
      return root == "0" ? "" : root + suffix + "/kernels";
  return "";
}

std::string checksum(CacheKey key, StringRef value) { return key.add(value).str(); }

std::optional<std::string> load(const std::string &path, const CacheKey &key) {
  auto buffer = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false,
                                      /*IsVolatile=*/true);
  if (!buffer)
    return std::nullopt;
  const StringRef stored = (*buffer)->getBuffer().take_back(key.str().size());
  const StringRef value = (*buffer)->getBuffer().drop_back(stored.size());
  return stored == checksum(key, value) ? std::optional(value.str()) : std::nullopt;
}

void store(const std::string &folder, const std::string &path, const CacheKey &key,
           StringRef value) {
  // The entries are code that will run, so nobody else may write them.
  if (fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all))
    return;
  static std::once_flag once;
  std::call_once(once, [&] {
    CachePruningPolicy policy;
    policy.Expiration = std::chrono::days(30);
    policy.MaxSizeBytes = uint64_t{1} << 30;
    pruneCache(folder, policy);
  });
  consumeError(writeAtomically(path, [&](raw_ostream &os) {
    os << value << checksum(key, value);
    return Error::success();
  }));
}

} // namespace

CacheKey &CacheKey::add(StringRef bytes) {
  hasher.update(utostr(bytes.size()) + ":");
  hasher.update(bytes);
  return *this;
}

CacheKey &CacheKey::addTool(StringRef path) {
  fs::file_status status;
  if (fs::status(path, status))
    return add("absent");
  return add(utostr(status.getSize()))
      .add(itostr(status.getLastModificationTime().time_since_epoch().count()))
      .add(utostr(status.getUniqueID().getFile()));
}

CacheKey &CacheKey::addSelf() { return addTool("/proc/self/exe"); }

std::string CacheKey::str() const { return toHex(BLAKE3(hasher).final<20>(), /*LowerCase=*/true); }

Expected<std::string> cached(const CacheKey &key, function_ref<Expected<std::string>()> compute) {
  const std::string folder = findFolder();
  if (folder.empty())
    return compute();
  // pruneCache removes only files with this prefix.
  const std::string path = folder + "/llvmcache-" + key.str();
  if (std::optional<std::string> value = load(path, key))
    return std::move(*value);
  Expected<std::string> value = compute();
  if (value)
    store(folder, path, key, *value);
  return value;
}

} // namespace ingot
