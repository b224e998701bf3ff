// RUN: ingot-opt --partition=fuse=false %s | FileCheck %s --implicit-check-not=kernel.fusion

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>

// CHECK-LABEL: @one_kernel_for_each_operation
// CHECK: %[[SUMS:.*]] = kernel.fusion gemm
// CHECK: %[[NEG:.*]] = kernel.fusion pointwise {{.*}}(%[[SUMS]])
// CHECK: kernel.fusion pointwise {{.*}}(%[[NEG]])
func.func @one_kernel_for_each_operation(%x: !x, %w: !w) -> !x {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map neg %0 : (!x) -> !x
  %2 = prim.map exp %1 : (!x) -> !x
  return %2 : !x
}
