// Which kernels an attention gets, and that a GPU would accept their launches. The kernels
// themselves are tested in test/gpu.

#include "ingot/Target/CUDA/Templates.h"

#include "llvm/ADT/StringSet.h"

#include <catch2/catch.hpp>

using namespace ingot;
using namespace ingot::cuda;
using sym::Expr;

namespace {

const Gpu kH100{.arch = 90, .hopper = true, .processors = 132};
const Gpu kA100{.arch = 80, .hopper = false, .processors = 108};

/// Every operand is [batch, position, head, feature] in memory, as a projection leaves it.
AttentionProblem attention(Expr batch, Expr heads, Expr keyHeads, Expr queries, Expr keys,
                           Expr features, DType dtype = DType::BF16) {
  auto operand = [&](const char *name, Expr count, Expr positions) {
    return Strided{name, dtype, 0, {positions * count * features, features, count * features, 1}};
  };
  return {.batch = batch,
          .heads = heads,
          .keyHeads = keyHeads,
          .queries = queries,
          .keys = keys,
          .depth = features,
          .width = features,
          .query = operand("q", heads, queries),
          .key = operand("k", keyHeads, keys),
          .value = operand("v", keyHeads, keys),
          .out = operand("out", heads, queries)};
}

Candidate best(const AttentionProblem &problem, const Gpu &gpu = kH100) {
  std::vector<Candidate> candidates = attentionCandidates(problem, gpu);
  REQUIRE(!candidates.empty());
  return candidates.front();
}

void checkLaunches(const AttentionProblem &problem, const Gpu &gpu) {
  llvm::StringSet<> names;
  for (const Candidate &candidate : attentionCandidates(problem, gpu)) {
    CAPTURE(candidate.name);
    const Launch &launch = candidate.launch;
    CHECK(names.insert(candidate.name).second);
    // sm_86 and sm_89 have the least shared memory.
    CHECK(launch.sharedBytes <= (gpu.hopper ? 227 : 99) * 1024);
    CHECK(launch.cluster <= (gpu.hopper ? 8 : 1));
    CHECK(sym::provablyMultiple(launch.grid[0], launch.cluster));
    CHECK((gpu.hopper || launch.tensorMaps.empty()));
    for (const TensorMapSpec &map : launch.tensorMaps) {
      CHECK(map.box[1] <= 256);
      for (Expr stride : map.byteStrides)
        CHECK(sym::provablyMultiple(stride, 16));
    }
  }
  CHECK(!names.empty());
}

} // namespace

TEST_CASE("every launch is within the GPU's limits") {
  Expr length = Expr::symbol("s0", {1, sym::kUnbounded});
  std::pair<Expr, Expr> lengths[] = {{1, 1},       {1, 4097},        {17, 3},    {197, 197},
                                     {2048, 2048}, {length, length}, {1, length}};
  for (int features : {8, 32, 64, 72, 128, 136, 192, 256})
    for (auto [queries, keys] : lengths)
      for (int mask = 0; mask < 4; ++mask) {
        CAPTURE(features, queries.str(), keys.str(), mask);
        AttentionProblem problem = attention(3, 12, 4, queries, keys, features);
        problem.causal = mask == 1;
        problem.masked = mask >= 2;
        problem.maskVariesByQuery = mask == 3;
        checkLaunches(problem, kH100);
        checkLaunches(problem, kA100);
      }
}

TEST_CASE("long sequences take the widest tensor-core instruction there is") {
  AttentionProblem prefill = attention(1, 32, 8, 2048, 2048, 64);
  CHECK(best(prefill).header == "FusedAttention.cuh");
  CHECK(best(prefill, kA100).header == "TiledAttention.cuh");
}

TEST_CASE("a short static sequence is one block of keys") {
  CHECK(best(attention(64, 12, 12, 197, 197, 64)).name == "wgmma_128x208");
}

TEST_CASE("decoding packs grouped heads, and splits keys only to fill the GPU") {
  Candidate one = best(attention(1, 32, 8, 1, 1024, 64));
  CHECK(one.header == "DecodeAttention.cuh");
  CHECK(one.launch.cluster == 8);
  CHECK(one.launch.grid[0] == Expr(64));
  CHECK(best(attention(32, 32, 8, 1, 1024, 64)).launch.cluster == 1);
}

TEST_CASE("what no kernel takes is left to be written out") {
  auto refused = [](const AttentionProblem &p) { return attentionCandidates(p, kH100).empty(); };
  CHECK(refused(attention(1, 8, 8, 128, 128, 64, DType::F32)));
  CHECK(refused(attention(1, 8, 8, 128, 128, 20)));
  CHECK(refused(attention(1, 8, 8, 128, 128, 512)));
  CHECK(refused(attention(1, 8, 8, 128, 128, Expr::symbol("s1", {8, 64}))));
  CHECK(refused(attention(1, 8, 8, 128, Expr::symbol("s2", {0, 64}), 64)));

  AttentionProblem problem = attention(1, 8, 8, 128, 128, 64);
  SECTION("misaligned rows") { problem.key.offset = 4; }
  SECTION("features that are not contiguous") { problem.value.strides[3] = 8; }
  SECTION("a negative scale") { problem.scale = -1; }
  CHECK(refused(problem));
}
