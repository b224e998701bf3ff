// The choices that decide which passes run, and how.

#ifndef INGOT_PASSES_OPTIONS_H
#define INGOT_PASSES_OPTIONS_H

namespace ingot {

/// What the products of a float32 model are computed in.
enum class Precision { Exported, TF32, BF16, F16 };

struct PipelineOptions {
  bool fuse = true;
  Precision precision = Precision::Exported;
};

} // namespace ingot

#endif
