#include "Philox.h"

using ingot::prim::Fn;
using mlir::Value;

namespace ingot::schedule {

Value philox(Arithmetic &arithmetic, Value key, Value counter, Value position) {
  constexpr int kRounds = 10;
  constexpr int64_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57}, kSteps[] = {0x9E3779B9, 0xBB67AE85};
  auto with = [&](Fn fn, Value x, int64_t y) {
    return arithmetic.apply(fn, DType::I64, {x, arithmetic.integer(DType::I64, y)});
  };
  auto mix = [&](Value x, Value y) { return arithmetic.apply(Fn::Xor, DType::I64, {x, y}); };
  auto low = [&](Value x) { return with(Fn::And, x, 0xFFFFFFFF); };
  auto high = [&](Value x) { return with(Fn::Shr, x, 32); };

  // A word's upper half holds anything until `low` clears it. Both back ends then see that 32-bit
  // instructions will do.
  std::array words = {counter, high(counter), position, high(position)};
  for (int round = 0; round < kRounds; ++round) {
    Value first = with(Fn::Mul, low(words[0]), kMultipliers[0]);
    Value second = with(Fn::Mul, low(words[2]), kMultipliers[1]);
    words = {mix(mix(high(second), words[1]), with(Fn::Add, key, round * kSteps[0])), second,
             mix(mix(high(first), words[3]), with(Fn::Add, high(key), round * kSteps[1])), first};
  }
  return mix(low(words[0]), with(Fn::Shl, words[1], 32));
}

} // namespace ingot::schedule
