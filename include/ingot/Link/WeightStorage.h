#ifndef INGOT_LINK_WEIGHTSTORAGE_H
#define INGOT_LINK_WEIGHTSTORAGE_H

namespace ingot {

/// Where a library's weights are, and when they are folded.
enum class WeightStorage {
  Embedded,  ///< In the library, folded when it is compiled
  Originals, ///< In the library as they were exported, and folded by each load
  External,  ///< The same, in a file beside the library
};

} // namespace ingot

#endif
