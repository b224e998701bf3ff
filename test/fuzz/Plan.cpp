// Fuzzes the reader of sharding plans.

#include "ingot/Driver/JsonFile.h"
#include "ingot/Driver/TextFile.h"
#include "lib/Driver/ShardPlan.h"

using namespace llvm;
using namespace ingot;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const auto text = expectedToOptional(decodeText({data, size}));
  const auto root = text ? expectedToOptional(parseJsonObject(*text)) : std::nullopt;
  if (!root)
    return 0;
  const StringRef axes[] = {"dp", "tp", "pp"};
  for (size_t count = 1; count <= std::size(axes); ++count)
    consumeError(ShardPlan::parse(*root, ArrayRef(axes, count)).takeError());
  return 0;
}
