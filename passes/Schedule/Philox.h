// The arithmetic of `prim.random`.

#ifndef INGOT_PASSES_SCHEDULE_PHILOX_H
#define INGOT_PASSES_SCHEDULE_PHILOX_H

#include "Arithmetic.h"

namespace ingot::schedule {

/// Philox4x32-10 (Salmon and others, 2011), on i64s that each hold two words, low word first.
mlir::Value philox(Arithmetic &arithmetic, mlir::Value key, mlir::Value counter,
                   mlir::Value position);

} // namespace ingot::schedule

#endif
