// Where a node came from: its operator, its module and its line of source.

#ifndef INGOT_LIB_ARCHIVE_ORIGINS_H
#define INGOT_LIB_ARCHIVE_ORIGINS_H

#include "Json.h"
#include "ingot/Support/Origin.h"

namespace ingot::archive {

/// Its strings point into the node.
Origin readOrigin(Json node);

} // namespace ingot::archive

#endif
