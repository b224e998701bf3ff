// The hand-written main loops in lib/Target/CUDA/kernels, as the CUDA printer sees them: given a
// problem, which schedules can run it, and what a kernel calls and needs for one of them.

#ifndef INGOT_TARGET_CUDA_TEMPLATES_H
#define INGOT_TARGET_CUDA_TEMPLATES_H

#include "ingot/Support/DType.h"
#include "ingot/Support/Encoding.h"
#include "ingot/Symbolic/Expr.h"

#include <array>
#include <string>
#include <vector>

namespace ingot::cuda {

struct Gpu {
  int arch = 90;       ///< 80, 89, 90, ...
  bool hopper = false; ///< sm_90a: TMA and wgmma are there
  int processors = 132;
};

/// An operand that a main loop reads or writes by itself. Offsets and strides count elements, from
/// a 16-byte aligned pointer. The stride of an axis of size 1 is 0, as is that of a broadcast.
struct Strided {
  std::string pointer; ///< The kernel parameter's name
  DType dtype;
  sym::Expr offset;
  sym::Shape strides;
  bool constant = false; ///< A weight, which may be read before the previous kernel ends
};

/// The arguments of cuTensorMapEncodeTiled. Axes go innermost first; out of bounds reads give zero.
struct TensorMapSpec {
  std::string name;    ///< The kernel parameter, a `const __grid_constant__ TensorMap`
  std::string pointer; ///< Whose memory it describes
  DType dtype;
  sym::Expr byteOffset;
  sym::Shape sizes;
  sym::Shape byteStrides; ///< For every axis but the first
  llvm::SmallVector<int64_t, 4> box;
  int swizzleBytes = 128; ///< 0, 32, 64 or 128
  bool tf32 = false;      ///< Loads round f32 to TensorFloat-32
  /// If not empty, the map is for cuTensorMapEncodeIm2col: see `plan.tensor_map`.
  llvm::SmallVector<int64_t, 6> im2col;
};

struct Launch {
  std::array<sym::Expr, 3> grid{1, 1, 1};
  /// If not 0, grid[0] is capped at this many blocks per SM, rounded down to whole clusters.
  int blocksPerProcessor = 0;
  int threads = 0;
  int sharedBytes = 0;
  int cluster = 1;
  std::vector<TensorMapSpec> tensorMaps;
};

/// One way to run a problem.
struct Candidate {
  std::string name;   ///< Stable and readable, such as "wgmma_128x256_cluster2"
  std::string header; ///< The .cuh file to include
  /// The statements of the kernel's body that follow the definition of the generated functor.
  /// Size symbols are `long long` parameters under their own names; `spell` prints expressions.
  std::string call;
  int minBlocksPerProcessor = 1; ///< For __launch_bounds__
  Launch launch;
};

/// An expression of size symbols as CUDA C++.
std::string spell(sym::Expr expr);
/// The element type's name in Vec.cuh.
llvm::StringRef spell(DType dtype);

/// Makes the `a` of a GEMM the patches of a dense [images, input..., channels] tensor: m runs over
/// [images, output...] and k over [window..., channels]. There are two spatial axes. With groups,
/// the tensor has `channels` for each, and n is divided evenly among them.
struct Patches {
  sym::Expr images, channels;
  sym::Shape input, output;
  llvm::SmallVector<int64_t, 2> window, strides, padding, dilation; ///< `padding` comes before
  int64_t groups = 1;
};

/// Gives each run of rows its own `b`, whose strides are then [group, n, k]. Group g has the rows
/// from ends[g - 1] to ends[g], clamped to be in order and within m. Later rows have sums of zero.
struct RowGroups {
  std::string ends; ///< The kernel parameter, a `const i32 *`
  int64_t count;
};

/// The threads that compute a row of `a` together. They are the whole block.
constexpr int kPrologueTeam = 256;

/// C[batch..., m, n] = sum over k of a[batch..., m, k] * b[batch..., n, k].
///
/// The kernel defines `epilogue`, which does every store. With `Acc` the accumulation type and
/// `W` the width, the main loop calls it once for each run of W columns that lies inside C:
///
///     auto fetched = epilogue.fetch(batch, m, n); // only loads; call it early to hide latency
///     epilogue.finish(batch, m, n, fetched, Vec<Acc, W> acc);
///
/// `batch` is flat and `n` is a multiple of W. `decltype(epilogue)::Fetched` is a plain struct. A
/// paired epilogue is called only for n % 64 < 32, and `finish` also takes the run at n + 32.
struct GemmProblem {
  sym::Shape batch; ///< Up to four sizes, none of them 1
  sym::Expr m, n, k;
  Strided a, b;
  int width = 1;        ///< 1, 2, 4 or 8; it divides n
  bool paired = false;  ///< If so, 64 divides n
  int fetchedBytes = 0; ///< Loaded for each element of C, not counting row and column vectors
  int storedBytes = 0;  ///< Stored for each element of C
  int epilogueCost = 0; ///< Instructions for each element of C, roughly
  /// Sums of 16-bit floats may be rounded to that type before the epilogue, as eager's are.
  bool roundable = true;
  bool tf32 = false; ///< f32 operands may be rounded to TensorFloat-32

  // At most one of these three, and only without a batch.
  std::optional<Patches> patches; ///< `a` then has an offset, and no strides
  std::optional<RowGroups> groups;
  /// `a` is not in memory. The kernel defines `prologue`, and `prologue(row, threadIdx.x, a)`
  /// stores row `row` of a dense [m, k] matrix at `a`, which is 16-byte aligned shared memory. It
  /// loads from global memory and uses __syncthreads, but does not end with one. m and k are
  /// constants.
  bool prologue = false;

  /// `b` is a pointer to quantized weights, packed as kernels/PackedWeights.cuh describes.
  std::optional<Encoding> encoding;
};

/// In the order of the cost model's estimates. Empty only if no kernel takes the patches, groups or
/// prologue, which the compiler then writes out in other ways.
std::vector<Candidate> gemmCandidates(const GemmProblem &problem, const Gpu &gpu);

/// Makes an attention problem `prim.attention_gradient`, whose dense result `out` points to.
struct AttentionGradient {
  Strided ofResult;
  std::string deltas; ///< The kernel parameter, a `const f32 *`
  bool ofQuery, ofKeys;
};

/// `prim.attention`. The operands' axes are [batch, head, position, feature], for `out` too.
///
/// With a mask, the kernel defines `mask`, and `mask(batch, head, query, key)` gives the float to
/// add to a scaled score (minus infinity hides the key). It may load from global memory, and may be
/// called only with indices that are in range.
struct AttentionProblem {
  sym::Expr batch, heads, keyHeads, queries, keys, depth, width;
  Strided query, key, value, out;
  double scale = 1;
  bool causal = false;
  bool masked = false;
  bool maskVariesByHead = false;
  bool maskVariesByQuery = false;
  bool nanIfHidden = false;
  std::optional<Strided> cells; ///< [batch, query / 64, key / 64]
  bool fills = false;           ///< See `prim::kFillsAttribute`
  /// The kernel parameter, if any, for `prim.attention_statistics`. A gradient reads it.
  std::string statistics;
  std::optional<AttentionGradient> gradient;
};

/// Empty if no fused kernel takes the problem, which is then built from GEMMs and a softmax.
std::vector<Candidate> attentionCandidates(const AttentionProblem &problem, const Gpu &gpu);

} // namespace ingot::cuda

#endif
