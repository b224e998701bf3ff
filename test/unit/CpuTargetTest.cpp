// Compiles small kernels to objects, loads them, and compares what they compute with C++.

#include "ingot/Dialect/Kernel/Kernel.h"
#include "ingot/Target/CPU/Emit.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/FormatVariadic.h"

#include <catch2/catch.hpp>

#include <bit>
#include <cmath>
#include <numeric>

using namespace ingot;
using llvm::cantFail;

namespace {

/// A kernel that maps `%x` to `%y` by `body`, in which `!in` and `!out` name their types.
class Map {
public:
  Map(llvm::StringRef in, llvm::StringRef out, int width, llvm::StringRef body) : width(width) {
    auto shaped = [&](llvm::StringRef element) {
      return width == 1 ? element.str() : llvm::formatv("vector<{0}x{1}>", width, element).str();
    };
    std::string text = llvm::formatv(R"(
      !in = {2}
      !out = {3}
      kernel.func @map symbols <["s0"]> constants [] {{
      ^bb0(%from: !kernel.buffer<{0}>, %to: !kernel.buffer<{1}>):
        kernel.parallel <1> team 1 work <1> {{
        ^bb0(%task: i64, %place: i64):
          %width = arith.constant {4} : i64
          %at = arith.muli %task, %width : i64
          %x = kernel.load %from[%at] : <{0}> -> !in
          {5}
          kernel.store %y, %to[%at] : !out -> <{1}>
          kernel.yield
        }
      })",
                                     in, out, shaped(in), shaped(out), width, body);
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.loadDialect<kernel::KernelDialect, mlir::arith::ArithDialect, mlir::math::MathDialect,
                        mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
    auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
    REQUIRE(module);
    llvm::Expected<std::string> object = cpu::emitObject(*module);
    if (!object)
      FAIL(toString(object.takeError()));
    // Only libc and libm are there when a library is loaded.
    CHECK_FALSE(llvm::StringRef(*object).contains("__trunc"));
    CHECK_FALSE(llvm::StringRef(*object).contains("__extend"));

    jit = cantFail(llvm::orc::LLJITBuilder().create());
    cantFail(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(*object)));
    function = cantFail(jit->lookup("map")).toPtr<decltype(function)>();
  }

  template <typename Out, typename In>
  std::vector<Out> run(std::vector<In> inputs, int64_t size = 0) const {
    size_t count = inputs.size();
    inputs.resize(llvm::alignTo(count, width));
    std::vector<Out> outputs(inputs.size());
    void *buffers[] = {inputs.data(), outputs.data()};
    function(buffers, &size, 0, inputs.size() / width);
    outputs.resize(count);
    return outputs;
  }

private:
  int width;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  void (*function)(void *const *, const int64_t *, int64_t, int64_t);
};

/// Special values, and a sweep of all floats. $INGOT_TEST_STRIDE makes the sweep finer.
std::vector<float> sampleFloats() {
  std::vector<float> samples;
  for (float special : {0.f, 1.f, 0x1p-149f, 0x1p-126f, 88.72283f, 88.72284f, 103.97f, 103.98f,
                        std::numeric_limits<float>::max(), INFINITY, NAN})
    samples.insert(samples.end(), {special, -special});
  const char *setting = std::getenv("INGOT_TEST_STRIDE");
  for (uint64_t bits = 0, stride = setting ? std::atoi(setting) : 8191; bits >> 32 == 0;
       bits += stride)
    samples.push_back(std::bit_cast<float>(uint32_t(bits)));
  return samples;
}

bool identical(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

double ulpError(float actual, double exact) {
  if (!std::isfinite(float(exact)) || !std::isfinite(actual) || exact == 0)
    return identical(actual, float(exact)) ? 0 : INFINITY;
  return std::abs(actual - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

} // namespace

TEST_CASE("Elementary functions are within 2 ulp, in vectors and alone", "[cpu]") {
  using Row = std::pair<std::string, double (*)(double)>;
  std::vector<float> inputs = sampleFloats();
  for (const auto &[name, exact] : {Row{"exp", ::exp},
                                    {"log", ::log},
                                    {"log1p", ::log1p},
                                    {"tanh", ::tanh},
                                    {"erf", ::erf},
                                    {"sin", ::sin},
                                    {"expm1", ::expm1}}) {
    std::string body = "%y = math." + name + " %x : !in";
    std::vector<float> wide = Map("f32", "f32", 8, body).run<float>(inputs);
    double worst = 0;
    float worstInput = 0;
    for (auto [input, output] : llvm::zip(inputs, wide))
      if (double error = ulpError(output, exact(input)); error > worst)
        std::tie(worst, worstInput) = std::pair(error, input);
    CAPTURE(name, worstInput);
    CHECK(worst < 2);
    CHECK(llvm::equal(wide, Map("f32", "f32", 1, body).run<float>(inputs), identical));
  }
}

TEST_CASE("Doubles go to libm", "[cpu]") {
  Map map("f64", "f64", GENERATE(1, 8), "%e = math.erf %x : !in\n%y = math.powf %e, %x : !in");
  CHECK(map.run<double>(std::vector{0.75}).front() == std::pow(std::erf(0.75), 0.75));
}

TEST_CASE("16-bit floats round to nearest even and keep NaN", "[cpu]") {
  int width = GENERATE(1, 8);
  std::string type = GENERATE("bf16", "f16");
  const auto &semantics = type == "f16" ? llvm::APFloat::IEEEhalf() : llvm::APFloat::BFloat();
  auto widen = [&](uint16_t bits) {
    return llvm::APFloat(semantics, llvm::APInt(16, bits)).convertToFloat();
  };

  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> floats =
      Map(type, "f32", width, "%y = arith.extf %x : !in to !out").run<float>(all);
  CHECK(llvm::equal(floats, llvm::map_range(all, widen), identical));

  // Each tie, its neighbours, and a NaN whose payload lies in the bits that are dropped.
  std::vector<float> inputs{std::bit_cast<float>(0x7f800001), std::bit_cast<float>(-1)};
  for (size_t i = 0; i + 1 < floats.size(); i += 3) {
    float tie = floats[i] / 2 + floats[i + 1] / 2;
    inputs.insert(inputs.end(), {tie, std::nextafter(tie, 0.f), std::nextafter(tie, 2 * tie)});
  }
  auto rounded =
      Map("f32", type, width, "%y = arith.truncf %x : !in to !out").run<uint16_t>(inputs);
  CHECK(llvm::equal(inputs, rounded, [&](float input, uint16_t output) {
    llvm::APFloat expected(input);
    bool inexact;
    expected.convert(semantics, llvm::APFloat::rmNearestTiesToEven, &inexact);
    return identical(expected.convertToFloat(), widen(output));
  }));
}

TEST_CASE("Maximum and minimum propagate NaN from either side", "[cpu]") {
  std::string op = GENERATE("maximumf", "minimumf"), operands = GENERATE("%x, %c", "%c, %x");
  std::string other = GENERATE("arith.constant 1.0", "kernel.load %from[%place] : <f32> ->");
  Map map("f32", "f32", 1,
          "%c = " + other + (other.back() == '>' ? " f32" : " : f32") + "\n%y = arith." + op + " " +
              operands + " : f32");
  std::vector<float> results = map.run<float>(std::vector<float>{1, 0, 2, NAN});
  CHECK(results[1] == (op == "maximumf" ? 1 : 0));
  CHECK(results[2] == (op == "maximumf" ? 2 : 1));
  CHECK(std::isnan(results[3]));
}

TEST_CASE("A product and a sum are never fused", "[cpu]") {
  std::string flag = GENERATE("", "fastmath<contract>");
  Map map("f32", "f32", 1,
          "%one = arith.constant 1.0 : f32\n%square = arith.mulf %x, %x " + flag +
              " : f32\n%y = arith.subf %one, %square " + flag + " : f32");
  float result = map.run<float>(std::vector{1 + 0x1p-20f}).front();
  CHECK(result == -0x1p-19f);
}

TEST_CASE("Indices divide as Python does, and give 0 for a divisor of 0", "[cpu]") {
  sym::Expr position = sym::Expr::variable("i", 40), size = sym::Expr::symbol("s0");
  sym::Expr expr = GENERATE_COPY(floorDiv(position - 20, size - 3), mod(position - 20, size - 3),
                                 floorDiv(position, size), mod(position - 20, 7),
                                 min(position * size, 50) - max(position, size));
  Map map("i64", "i64", 1,
          "%y = kernel.index <\"" + expr.serialize() + "\"> where <[\"" + position.serialize() +
              "\"]> = (%x)");
  std::vector<int64_t> positions(40);
  std::iota(positions.begin(), positions.end(), 0);
  for (int64_t value : {0, 1, 3, 7})
    CHECK(llvm::equal(positions, map.run<int64_t>(positions, value), [&](int64_t at, int64_t got) {
      return got == expr.evaluate([&](auto &leaf) { return leaf.self == size ? value : at; });
    }));
}
