// RUN: ingot-opt --partition=siblings %s | FileCheck %s --implicit-check-not=kernel.fusion

!x = !prim.tensor<[64, 64], f32>
!word = !prim.tensor<[], i64>

// CHECK-LABEL: @readers_of_one_tensor_share_a_kernel
// CHECK: %{{.*}}:2 = kernel.fusion pointwise {{.*}}(%arg0)
func.func @readers_of_one_tensor_share_a_kernel(%x: !x) -> (!x, !x) {
  %0 = prim.map exp %x : (!x) -> !x
  %1 = prim.map sin %x : (!x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @no_kernel_moves_past_a_size
// CHECK: kernel.fusion pointwise {{.*}}(%arg0)
// CHECK: prim.size
// CHECK: kernel.fusion pointwise {{.*}}(%arg0)
func.func @no_kernel_moves_past_a_size(%n: !word) -> !word {
  %0 = prim.map abs %n : (!word) -> !word
  prim.size %0 as <"u0"> : !word
  %1 = prim.iota <"u0"> : !word
  %2 = prim.map add %n, %1 : (!word, !word) -> !word
  return %2 : !word
}
