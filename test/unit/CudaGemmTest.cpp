// Which schedules a matrix product gets, and that a GPU would accept their launches. The kernels
// themselves are tested in test/gpu.

#include "ingot/Target/CUDA/Templates.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

#include <catch2/catch.hpp>

using namespace ingot;
using namespace ingot::cuda;
using sym::Expr;

namespace {

const Gpu kH100{.arch = 90, .hopper = true, .processors = 132};
const Gpu kA100{.arch = 80, .hopper = false, .processors = 108};

Expr strideOf(Expr size, Expr stride) { return size == 1 ? 0 : stride; }

/// A linear layer: both operands are contiguous along k, and B is a weight.
GemmProblem linear(Expr m, Expr n, Expr k, DType dtype = DType::BF16) {
  GemmProblem problem;
  problem.m = m, problem.n = n, problem.k = k;
  problem.a = {"a", dtype, 0, {strideOf(m, k), strideOf(k, 1)}, false};
  problem.b = {"b", dtype, 0, {strideOf(n, k), strideOf(k, 1)}, true};
  problem.width = sym::provablyMultiple(n, 8) ? 8 : 1;
  problem.storedBytes = byteSize(dtype);
  return problem;
}

Candidate best(const GemmProblem &problem, const Gpu &gpu = kH100) {
  return gemmCandidates(problem, gpu).front();
}

bool offers(const GemmProblem &problem, llvm::StringRef part, const Gpu &gpu = kH100) {
  return llvm::any_of(gemmCandidates(problem, gpu), [&](const Candidate &candidate) {
    return llvm::StringRef(candidate.name).contains(part);
  });
}

Candidate bestWithTma(const GemmProblem &problem) {
  std::vector<Candidate> candidates = gemmCandidates(problem, kH100);
  llvm::erase_if(candidates, [](const Candidate &c) { return c.launch.tensorMaps.empty(); });
  REQUIRE(!candidates.empty());
  return candidates.front();
}

void checkTensorMap(const TensorMapSpec &map) {
  REQUIRE(map.sizes.size() <= 5);
  REQUIRE(map.box.size() == (map.im2col.empty() ? map.sizes.size() : 2));
  REQUIRE(map.byteStrides.size() + 1 == map.sizes.size());
  CHECK(map.box[0] * byteSize(map.dtype) == map.swizzleBytes);
  CHECK(llvm::all_of(map.box, [](int64_t extent) { return extent >= 1 && extent <= 256; }));
  CHECK(sym::provablyMultiple(map.byteOffset, 16));
  for (Expr stride : map.byteStrides)
    CHECK((stride != 0 && sym::provablyMultiple(stride, 16)));
}

} // namespace

TEST_CASE("every problem has candidates, with distinct names and valid launches") {
  const Expr dynamic = Expr::symbol("s0", {1, 4096});
  for (const Gpu &gpu : {kH100, kA100})
    for (DType dtype : {DType::BF16, DType::F32, DType::F64, DType::I8})
      for (Expr m : {Expr(1), Expr(17), Expr(12608), dynamic})
        for (int n : {1, 768, 50257})
          for (int k : {0, 1, 7, 64, 3072}) {
            const auto candidates = gemmCandidates(linear(m, n, k, dtype), gpu);
            REQUIRE(!candidates.empty());
            llvm::StringSet<> names;
            for (const Candidate &candidate : candidates) {
              INFO(candidate.name << " for " << m.str() << " x " << n << " x " << k);
              const Launch &launch = candidate.launch;
              CHECK(names.insert(candidate.name).second);
              CHECK((launch.threads % 32 == 0 && launch.threads <= 1024));
              CHECK(launch.sharedBytes <= (gpu.hopper ? 227 : 99) * 1024);
              CHECK(sym::provablyMultiple(launch.grid[0], launch.cluster));
              CHECK((gpu.hopper || (launch.tensorMaps.empty() && launch.cluster == 1)));
              llvm::for_each(launch.tensorMaps, checkTensorMap);
            }
          }
}

TEST_CASE("each kind of problem goes to its main loop") {
  CHECK(best(linear(16384, 3072, 768)).header == "HopperGemm.cuh");
  CHECK(best(linear(8192, 50257, 768)).header == "HopperGemm.cuh");
  GemmProblem normalized = linear(1, 16384, 2048);
  normalized.prologue = true;
  CHECK(best(normalized).header == "Gemv.cuh");
  CHECK(best(linear(1, 2048, 8192), kA100).header == "Gemv.cuh");
  CHECK(best(linear(1, 2048, 8192, DType::F32), kA100).header == "Gemv.cuh");
  CHECK(best(linear(4096, 4096, 4096), kA100).name == "mma_128x128");
  CHECK(best(linear(4096, 4096, 4096, DType::F32)).name == "fma_128x128");
}

TEST_CASE("tiles fill the last wave, and long thin products are split") {
  CHECK_THAT(best(linear(2048, 2048, 8192)).name, Catch::StartsWith("wgmma_128x256"));
  CHECK_THAT(best(linear(8192, 768, 3072)).name, Catch::StartsWith("wgmma_128x192"));
  CHECK_THAT(best(linear(128, 768, 3072)).name, Catch::Contains("split"));
}

TEST_CASE("what TMA cannot address stays off it") {
  CHECK(!offers(linear(512, 512, 100), "wgmma"));
  CHECK(!offers(linear(512, 512, 8 * Expr::symbol("s0", {0, 64})), "wgmma"));

  GemmProblem problem = linear(512, 512, 128);
  SECTION("an unaligned offset") { problem.a.offset = 4; }
  SECTION("a broadcast row") { problem.a.strides[0] = 0; }
  SECTION("no contiguous axis") { problem.a.strides = {1024, 8}; }
  CHECK(!offers(problem, "wgmma"));
}

TEST_CASE("a schedule holds over the whole range of a dynamic size") {
  CHECK(offers(linear(Expr::symbol("s0", {1, 16}), 2048, 2048), "gemv"));
  CHECK(!offers(linear(Expr::symbol("s0", {1, 17}), 2048, 2048), "gemv"));
  CHECK(!offers(linear(64, 64, 64 * Expr::symbol("s0", {1, 1024})), "split"));
}

TEST_CASE("tensor maps merge dense batch axes and drop broadcast ones") {
  GemmProblem problem = linear(256, 256, 64);
  problem.batch = {2, 3, 5, 7};
  constexpr int kMatrix = 256 * 64;
  problem.a.strides = {105 * kMatrix, 35 * kMatrix, 7 * kMatrix, kMatrix, 64, 1};
  problem.b.strides = {5 * kMatrix, 0, kMatrix, 0, 1, 256};
  const Candidate candidate = bestWithTma(problem);
  CHECK((candidate.launch.tensorMaps[0].sizes == sym::Shape{64, 256, 210}));
  CHECK((candidate.launch.tensorMaps[1].sizes == sym::Shape{256, 64, 5, 2}));
  CHECK_THAT(candidate.call, Catch::Contains("use(batch / u32(7) % u32(5), batch / u32(105))"));
}

TEST_CASE("sums stay in f32 unless they may be rounded") {
  GemmProblem problem = linear(4096, 4096, 4096);
  problem.roundable = false;
  for (const Candidate &candidate : gemmCandidates(problem, kH100))
    CHECK_THAT(candidate.call, !Catch::Contains(".roundSums = true"));
}

TEST_CASE("f32 reaches the tensor cores only when it may be rounded") {
  GemmProblem problem = linear(4096, 4096, 4096, DType::F32);
  CHECK(!offers(problem, "mma"));
  problem.tf32 = true;
  CHECK(best(problem).launch.tensorMaps.at(0).tf32);
  problem.b.strides = {1, 4096};
  CHECK(best(problem).name == "mma_128x128");
}

TEST_CASE("groups get a block for every tile that they might have") {
  GemmProblem problem = linear(1000, 64, 256);
  problem.groups = RowGroups{"ends", 10};
  problem.b.strides = {64 * 256, 256, 1};
  CHECK((bestWithTma(problem).launch.tensorMaps[1].sizes == sym::Shape{256, 64, 10}));
  for (const Candidate &candidate : gemmCandidates(problem, kA100))
    CHECK(candidate.launch.grid[0] == (candidate.name == "mma_64x64" ? 16 + 10 : 8 + 10));
  problem.groups->count = 100000;
  CHECK(gemmCandidates(problem, kH100).empty());
}

TEST_CASE("convolutions get im2col maps where TMA can step through them") {
  auto convolution = [](Expr side, int channels, int window, int stride, int padding) {
    const Expr out = sym::floorDiv(side + 2 * padding - window, stride) + 1;
    GemmProblem problem = linear(32 * out * out, 64, window * window * channels);
    problem.a.strides.clear();
    problem.patches = Patches{.images = 32,
                              .channels = channels,
                              .input = {side, side},
                              .output = {out, out},
                              .window = {window, window},
                              .strides = {stride, stride},
                              .padding = {padding, padding},
                              .dilation = {1, 1}};
    return problem;
  };
  auto mapOf = [](const GemmProblem &problem) { return bestWithTma(problem).launch.tensorMaps[0]; };
  using Numbers = llvm::SmallVector<int64_t, 6>;

  CHECK((mapOf(convolution(56, 64, 3, 1, 1)).im2col == Numbers{-1, -1, -1, -1, 1, 1}));
  CHECK((mapOf(convolution(Expr::symbol("s0", {8, 512}), 64, 3, 2, 1)).im2col ==
         Numbers{-1, -1, -1, -1, 2, 2}));
  CHECK(mapOf(convolution(56, 16, 3, 1, 1)).swizzleBytes == 32);

  // Without padding, a row of the window is one row of a box.
  const TensorMapSpec stem = mapOf(convolution(115, 16, 4, 1, 0));
  CHECK((stem.sizes == sym::Shape{64, 112, 115, 32}));
  CHECK((stem.byteStrides[0] == 32 && stem.swizzleBytes == 128));

  for (const GemmProblem &problem : {convolution(56, 3, 7, 2, 3), convolution(224, 64, 16, 16, 0)})
    CHECK(best(problem).header == "TiledGemm.cuh");
}

TEST_CASE("no epilogue is so costly that a large product leaves the large tiles") {
  GemmProblem problem = linear(100352, 256, 64);
  problem.fetchedBytes = 2;
  problem.epilogueCost = GENERATE(0, 5, 30, 200);
  const Candidate candidate = best(problem);
  INFO(candidate.name);
  REQUIRE(candidate.header == "HopperGemm.cuh");
  CHECK(candidate.launch.tensorMaps[0].box[1] * candidate.launch.tensorMaps[1].box[1] >= 64 * 64);
}
