// RUN: ingot-opt --decompose --split-input-file --verify-diagnostics %s | FileCheck %s

!a = !prim.tensor<["s0{1..9}"], f32>
!b = !prim.tensor<["s1{1..9}"], f32>

// CHECK-LABEL: @guarded
// CHECK-SAME: aten.mul.Tensor needs the shape [s1] to broadcast to [s0]
func.func @guarded(%a: !a, %b: !b) -> !a {
  %0 = aten.call "mul.Tensor"(%a, %b) : (!a, !b) -> !a
  return %0 : !a
}

// CHECK-LABEL: @proved
// CHECK-NOT: ingot.guards
func.func @proved(%a: !a) -> !a {
  %0 = aten.call "flip.default"(%a, [0]) : (!a) -> !a
  %1 = aten.call "roll.default"(%0, [3]) : (!a) -> !a
  return %1 : !a
}

// -----

!short = !prim.tensor<[2], f32>
!long = !prim.tensor<[5], f32>
!index = !prim.tensor<[5], i64>

func.func @impossible(%s: !short, %l: !long, %i: !index) -> (!long, !long, !long, !long, !index) {
  // expected-error @below {{aten.mul.Tensor needs the shape [2] to broadcast to [5]}}
  %0 = aten.call "mul.Tensor"(%l, %s) : (!long, !short) -> !long
  // expected-error @below {{aten.scatter.src needs more than the shape [2] to give [5]}}
  %1 = aten.call "scatter.src"(%l, 0, %i, %s) : (!long, !index, !short) -> !long
  // expected-error @below {{aten.topk.default needs 5 <= 2}}
  %2:2 = aten.call "topk.default"(%s, 5) : (!short) -> (!long, !index)
  // expected-error @below {{aten.bitwise_not.default is not supported on these types}}
  %3 = aten.call "bitwise_not.default"(%l) : (!long) -> !long
  // expected-error @below {{its arguments give floats and the archive declares int64}}
  %4 = aten.call "neg.default"(%l) : (!long) -> !index
  return %0, %1, %2#0, %3, %4 : !long, !long, !long, !long, !index
}
