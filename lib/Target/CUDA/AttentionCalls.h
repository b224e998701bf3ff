// What the planners of attention and of its gradient both write into a candidate.

#ifndef INGOT_LIB_TARGET_CUDA_ATTENTIONCALLS_H
#define INGOT_LIB_TARGET_CUDA_ATTENTIONCALLS_H

#include "ingot/Target/CUDA/Templates.h"

namespace ingot::cuda {

/// The sizes, the scale and the mask, which every attention kernel takes.
std::string commonArguments(const AttentionProblem &problem);
/// As a `HeadRows`.
std::string spellRows(const Strided &operand);
/// Over [feature, position, head, batch], in boxes of 64 features by `boxRows` positions.
TensorMapSpec rowsMap(llvm::StringRef name, const Strided &operand, sym::Shape sizes, int boxRows);

/// For a problem that has a `gradient`, and whose forward is fused.
std::vector<Candidate> attentionGradientCandidates(const AttentionProblem &problem, const Gpu &gpu);

} // namespace ingot::cuda

#endif
