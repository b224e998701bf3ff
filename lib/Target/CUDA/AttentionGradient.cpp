// The schedules of attention's gradient.

#include "AttentionCalls.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using llvm::formatv;

namespace ingot::cuda {
namespace {

using sym::Expr;

class GradientPlanner {
public:
  GradientPlanner(const AttentionProblem &problem, const AttentionGradient &gradient)
      : problem(problem), gradient(gradient), depth(static_cast<int>(problem.depth.offset())),
        width(static_cast<int>(problem.width.offset())),
        positions(gradient.ofQuery ? problem.queries : problem.keys) {
    Expr firstKey = gradient.ofQuery ? problem.heads * depth : 0;
    Expr firstValue = firstKey + problem.keyHeads * depth;
    Expr features = gradient.ofKeys ? firstValue + problem.keyHeads * width : firstKey;
    auto part = [&](Expr first, int size) {
      return Strided{
          problem.out.pointer, problem.out.dtype, first, {positions * features, size, features, 1}};
    };
    ofQuery = part(0, depth);
    ofKey = part(firstKey, depth);
    ofValue = part(firstValue, width);
  }

  std::vector<Candidate> plan(const Gpu &gpu) {
    // The sums of wider keys and values would not fit in a warpgroup's registers.
    if (gpu.hopper && std::max(depth, width) <= 128)
      addFused();
    addTiled();
    // The wgmma kernel's second warpgroup would have no rows.
    if (positions.range().max <= 64)
      std::swap(candidates.front(), candidates.back());
    return std::move(candidates);
  }

private:
  static constexpr int kNumberBytes = 12; ///< For each query of a block

  Candidate &add(llvm::StringRef kernel, int rows, int columns, int stages,
                 llvm::StringRef operands) {
    Candidate &candidate = candidates.emplace_back();
    candidate.call =
        formatv("constexpr AttentionGradientConfig config{{\n"
                "    .depth = {0}, .width = {1}, .causal = {2}, .masked = {3}, .fills = {4},\n"
                "    .ofQuery = {5}, .ofKeys = {6}, .columns = {7}, .stages = {8}};\n"
                "{9}<{10}, config>(\n    {{{11}},\n    {{{12}, {13}}, {14});\n",
                depth, width, problem.causal, problem.masked, problem.fills, gradient.ofQuery,
                gradient.ofKeys, columns, stages, kernel, spell(problem.query.dtype), operands,
                problem.statistics, gradient.deltas, commonArguments(problem));
    candidate.launch.grid[0] = problem.batch * problem.keyHeads * sym::ceilDiv(positions, rows);
    return candidate;
  }

  void addFused() {
    int panels = static_cast<int>(llvm::divideCeil(depth, 64) + llvm::divideCeil(width, 64));
    int stages = panels == 2 ? 6 : 3, rowStages = panels == 2 ? 2 : 1;
    std::vector<TensorMapSpec> maps;
    std::string names;
    // The kernel never uses the map of a gradient that is not wanted.
    auto addMap = [&](bool wanted, llvm::StringRef name, const Strided &operand, bool ofKeys,
                      int features, int boxRows) {
      if (wanted)
        maps.push_back(rowsMap(name, operand,
                               {features, ofKeys ? problem.keys : problem.queries,
                                ofKeys ? problem.keyHeads : problem.heads, problem.batch},
                               boxRows));
      names += (names.empty() ? "" : ", ") + maps.back().name;
    };
    addMap(true, "query_map", problem.query, false, depth, 64);
    addMap(true, "key_map", problem.key, true, depth, 64);
    addMap(true, "value_map", problem.value, true, width, 64);
    addMap(true, "gradient_map", gradient.ofResult, false, width, 64);
    addMap(gradient.ofQuery, "of_query_map", ofQuery, false, depth, 16);
    addMap(gradient.ofKeys, "of_key_map", ofKey, true, depth, 16);
    addMap(gradient.ofKeys, "of_value_map", ofValue, true, width, 16);

    Candidate &candidate = add("fusedAttentionGradient", 128, 64, stages, names);
    candidate.name = "wgmma_128x64";
    candidate.header = "FusedAttentionGradient.cuh";
    Launch &launch = candidate.launch;
    launch.blocksPerProcessor = 1;
    launch.threads = 384;
    launch.sharedBytes = 1024 + (2 * rowStages + stages) * panels * 64 * 128 + 8 * 2 * 16 * 128 +
                         stages * 64 * kNumberBytes + (stages + rowStages) * 16;
    launch.tensorMaps = std::move(maps);
  }

  void addTiled() {
    constexpr int kLeastSharedBytes = 99 * 1024; // Of sm_86 and sm_89
    int pairBytes =
        static_cast<int>(2 * (llvm::alignTo(depth, 16) + llvm::alignTo(width, 16)) + 32);
    int columns = depth + width <= 128 ? 64 : depth + width <= 256 ? 32 : 16;
    auto sharedBytes = [&](int stages) {
      return 64 * pairBytes + stages * columns * (pairBytes + kNumberBytes);
    };
    int stages = sharedBytes(2) <= kLeastSharedBytes ? 2 : 1;
    std::string operands;
    for (const Strided &operand :
         {problem.query, problem.key, problem.value, gradient.ofResult, ofQuery, ofKey, ofValue})
      operands += (operands.empty() ? "" : ",\n     ") + spellRows(operand);

    Candidate &candidate = add("tiledAttentionGradient", 64, columns, stages, operands);
    candidate.name = formatv("mma_64x{0}", columns);
    candidate.header = "TiledAttentionGradient.cuh";
    candidate.minBlocksPerProcessor = 2;
    candidate.launch.threads = 128;
    candidate.launch.sharedBytes = sharedBytes(stages);
  }

  const AttentionProblem &problem;
  const AttentionGradient &gradient;
  const int depth, width;
  const Expr positions; ///< Of the result
  Strided ofQuery, ofKey, ofValue;
  std::vector<Candidate> candidates;
};

} // namespace

std::vector<Candidate> attentionGradientCandidates(const AttentionProblem &problem,
                                                   const Gpu &gpu) {
  return GradientPlanner(problem, problem.gradient.value_or(AttentionGradient())).plan(gpu);
}

} // namespace ingot::cuda
