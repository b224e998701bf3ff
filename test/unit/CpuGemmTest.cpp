// The CPU runtime's GEMM against a plain triple loop.

#include "../../runtime/cpu/pool.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

namespace {

using Cpu = std::unique_ptr<IngotCpu, decltype(&ingot_cpu_destroy)>;
Cpu makeCpu(int threads) { return {ingot_cpu_create(threads), ingot_cpu_destroy}; }

enum class Layout { AlongK, AlongRows, Scattered };

/// A [batch, rows, k] operand. Gaps between its elements hold NaN, or -1 for an integer type.
struct Operand {
  Operand(IngotCpuType type, Layout layout, int64_t batches, int64_t rows, int64_t depth,
          bool wholeNumbers)
      : values(batches * rows * depth) {
    matrix.type = type;
    matrix.row_stride = layout == Layout::AlongK ? depth : layout == Layout::AlongRows ? 1 : 2;
    matrix.k_stride = layout == Layout::AlongK ? 1 : matrix.row_stride * rows + 3;
    matrix.batch_strides[0] = rows * matrix.row_stride + depth * matrix.k_stride;
    bytes.assign(8 * batches * matrix.batch_strides[0] + 8, 0xff);
    matrix.data = bytes.data();

    std::minstd_rand random(rows * 31 + depth);
    double *value = values.data();
    for (int64_t batch = 0; batch < batches; ++batch)
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t k = 0; k < depth; ++k, ++value) {
          *value = wholeNumbers ? double(random() % 9) - (type == INGOT_CPU_U8 ? 0 : 4)
                                : float(random() % 20001) / 10007 - 1;
          store(batch * matrix.batch_strides[0] + row * matrix.row_stride + k * matrix.k_stride,
                *value);
        }
  }

  void store(int64_t index, double value) {
    auto put = [&](auto element) {
      std::memcpy(&bytes[index * sizeof element], &element, sizeof element);
    };
    auto bits = std::bit_cast<uint32_t>(float(value));
    switch (matrix.type) {
    case INGOT_CPU_F32:
      return put(float(value));
    case INGOT_CPU_BF16:
      return put(uint16_t(bits >> 16));
    case INGOT_CPU_F16: // Exact for small whole numbers.
      return put(uint16_t(value == 0 ? 0 : (bits >> 16 & 0x8000) | ((bits >> 13) - (112 << 10))));
    case INGOT_CPU_F64:
      return put(value);
    case INGOT_CPU_I8:
    case INGOT_CPU_U8:
      return put(int8_t(value));
    case INGOT_CPU_I16:
      return put(int16_t(value));
    case INGOT_CPU_I32:
      return put(int32_t(value));
    case INGOT_CPU_I64:
      return put(int64_t(value));
    default:
      FAIL("packed weights have no elements of their own");
    }
  }

  IngotCpuMatrix matrix{};
  std::vector<double> values;
  std::vector<unsigned char> bytes;
};

struct Result {
  const IngotCpuGemm &gemm;
  std::vector<double> values;
  std::atomic<size_t> stores = 0;
  std::atomic<bool> misaligned = false;
};

void collect(void *const *buffers, const int64_t *, int64_t batch, int64_t m0, int64_t m1,
             int64_t n0, int64_t n1, const void *tile, int64_t stride) {
  auto &result = *static_cast<Result *>(buffers[0]);
  IngotCpuType type = result.gemm.a.type;
  for (int64_t m = m0; m < m1; ++m)
    for (int64_t n = n0; n < n1; ++n) {
      int64_t at = (m - m0) * stride + (n - n0);
      result.values[(batch * result.gemm.m + m) * result.gemm.n + n] =
          type < INGOT_CPU_F64    ? static_cast<const float *>(tile)[at]
          : type == INGOT_CPU_F64 ? static_cast<const double *>(tile)[at]
                                  : double(static_cast<const int64_t *>(tile)[at]);
    }
  result.stores += (m1 - m0) * (n1 - n0);
  if (n0 % 64 != 0)
    result.misaligned = true;
}

std::vector<double> multiply(IngotCpu *cpu, const IngotCpuGemm &gemm, int64_t batches) {
  Result result{gemm, std::vector<double>(batches * gemm.m * gemm.n, NAN)};
  void *buffers[] = {&result};
  ingot_cpu_gemm(cpu, &gemm, collect, buffers, nullptr);
  REQUIRE(result.stores == result.values.size());
  REQUIRE_FALSE(result.misaligned);
  return result.values;
}

void appendProduct(const double *a, const double *b, const IngotCpuGemm &gemm,
                   std::vector<double> &out) {
  for (int64_t m = 0; m < gemm.m; ++m)
    for (int64_t n = 0; n < gemm.n; ++n) {
      double sum = 0;
      for (int64_t k = 0; k < gemm.k; ++k)
        sum += a[m * gemm.k + k] * b[n * gemm.k + k];
      out.push_back(sum);
    }
}

/// Sums of small whole numbers are exact in any order, so the comparison needs no tolerance.
void checkExact(IngotCpu *cpu, int64_t m, int64_t n, int64_t k, IngotCpuType aType,
                IngotCpuType bType, Layout aLayout, Layout bLayout) {
  CAPTURE(m, n, k, aType, bType, aLayout, bLayout);
  Operand a(aType, aLayout, 1, m, k, true), b(bType, bLayout, 1, n, k, true);
  IngotCpuGemm gemm{m, n, k, 0, {}, a.matrix, b.matrix};
  std::vector<double> expected;
  appendProduct(a.values.data(), b.values.data(), gemm, expected);
  REQUIRE((multiply(cpu, gemm, 1) == expected));
}

constexpr Layout layouts[] = {Layout::AlongK, Layout::AlongRows, Layout::Scattered};

} // namespace

TEST_CASE("GEMM is exact around every tile size", "[cpu]") {
  Cpu cpu = makeCpu(3);
  auto check = [&](int64_t m, int64_t n, int64_t k) {
    for (Layout a : layouts)
      for (Layout b : layouts)
        checkExact(cpu.get(), m, n, k, INGOT_CPU_F32, INGOT_CPU_F32, a, b);
  };
  for (int64_t m : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 255, 256, 257, 521})
    check(m, 131, m <= 17 ? 139 : 9);
  for (int64_t n : {0, 1, 3, 4, 5, 15, 16, 17, 31, 33, 63, 64, 65, 383, 385, 2047, 2049})
    for (int64_t m : {1, 19})
      check(m, n, 11);
  for (int64_t k : {0, 1, 7, 8, 9, 17, 127, 129, 255, 256, 257, 512, 521}) {
    check(2, 131, k);
    check(17, 67, k);
  }
  for (int64_t k : {4095, 4096, 4097})
    check(4, 5, k);
}

TEST_CASE("GEMM reads every element type", "[cpu]") {
  Cpu cpu = makeCpu(2);
  std::pair<IngotCpuType, IngotCpuType> pairs[] = {
      {INGOT_CPU_BF16, INGOT_CPU_BF16}, {INGOT_CPU_F16, INGOT_CPU_F16},
      {INGOT_CPU_F32, INGOT_CPU_BF16},  {INGOT_CPU_F16, INGOT_CPU_F32},
      {INGOT_CPU_F64, INGOT_CPU_F64},   {INGOT_CPU_I8, INGOT_CPU_U8},
      {INGOT_CPU_I16, INGOT_CPU_I32},   {INGOT_CPU_I64, INGOT_CPU_I64}};
  for (auto [a, b] : pairs)
    for (Layout layout : layouts) {
      checkExact(cpu.get(), 1, 1, 1, a, b, layout, layout);
      checkExact(cpu.get(), 5, 9, 0, a, b, layout, layout);
      checkExact(cpu.get(), 5, 131, 43, a, b, layout, layout);
      checkExact(cpu.get(), 19, 67, 263, a, b, layout, layout);
    }
}

TEST_CASE("GEMM broadcasts over four batch dimensions", "[cpu]") {
  int64_t m = GENERATE(1, 23), n = 19, k = 13;
  Operand a(INGOT_CPU_F32, Layout::AlongK, 2 * 5, m, k, true);
  Operand b(INGOT_CPU_F32, Layout::AlongRows, 3 * 5, n, k, true);
  IngotCpuGemm gemm{m, n, k, 4, {2, 3, 2, 5}, a.matrix, b.matrix};
  int64_t aStep = a.matrix.batch_strides[0], bStep = b.matrix.batch_strides[0];
  std::ranges::copy(std::array<int64_t, 4>{5 * aStep, 0, 0, aStep}, gemm.a.batch_strides);
  std::ranges::copy(std::array<int64_t, 4>{0, bStep, 0, 3 * bStep}, gemm.b.batch_strides);

  std::vector<double> expected;
  for (int64_t batch = 0; batch < 60; ++batch) {
    int64_t first = batch / 30, second = batch / 10 % 3, last = batch % 5;
    appendProduct(&a.values[(first * 5 + last) * m * k], &b.values[(second + 3 * last) * n * k],
                  gemm, expected);
  }
  REQUIRE((multiply(makeCpu(4).get(), gemm, 60) == expected));
}

TEST_CASE("GEMM gives equal bits for any threads and instruction set", "[cpu]") {
  int64_t m = GENERATE(1, 7, 70), n = 451, k = 531;
  Layout layout = GENERATE(Layout::AlongK, Layout::AlongRows);
  Operand a(INGOT_CPU_F32, Layout::AlongK, 1, m, k, false);
  Operand b(INGOT_CPU_F32, layout, 1, n, k, false);
  IngotCpuGemm gemm{m, n, k, 0, {}, a.matrix, b.matrix};

  Cpu plain = makeCpu(1);
  plain->avx512 = false;
  std::vector<double> expected = multiply(plain.get(), gemm, 1);
  for (int threads : {1, 2, 5, 16})
    REQUIRE((multiply(makeCpu(threads).get(), gemm, 1) == expected));
}
