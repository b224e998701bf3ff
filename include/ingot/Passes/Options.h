// The choices that decide which passes run, and how.

#ifndef INGOT_PASSES_OPTIONS_H
#define INGOT_PASSES_OPTIONS_H

#include "ingot/Passes/TrainingOptions.h"
#include "ingot/Support/Encoding.h"
#include <optional>

namespace ingot {

/// What the products of a float32 model are computed in.
enum class Precision { Exported, TF32, BF16, F16 };

/// Whether floats are computed the fastest way that is accurate enough, or as eager computes them.
enum class Numerics { Fast, Eager };

struct PipelineOptions {
  bool functionalize = true;
  /// Without functionalization, dead and repeated operators go only if these ask for it.
  bool dce = false, cse = false;
  Numerics numerics = Numerics::Fast;
  bool fuse = true;
  bool shard = false; ///< The module has a mesh and a plan
  Precision precision = Precision::Exported;
  std::optional<Encoding> quantize;
  std::optional<TrainingOptions> training;
};

} // namespace ingot

#endif
