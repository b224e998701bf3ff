// RUN: ingot-opt --expand-composites --partition --fuse-prologues --split-input-file \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope %s \
// RUN:   | FileCheck %s --implicit-check-not=kernel.fusion

!x = !prim.tensor<[1, 1024], f32>
!h = !prim.tensor<[1, 1024], bf16>
!w = !prim.tensor<[1024, 1024], bf16>
!many = !prim.tensor<["s0{1..512}", 1024], f32>
!manyh = !prim.tensor<["s0{1..512}", 1024], bf16>

module attributes {ingot.target = "sm_90a"} {
  // CHECK-LABEL: @one_row
  // CHECK-NEXT: kernel.fusion gemm "gemm_rms_norm"
  // CHECK: prim.reduce sum
  // CHECK: %[[LEFT:.*]] = prim.cast {{.*}} bf16>
  // CHECK: prim.matmul %[[LEFT]]
  // CHECK: } loc(fused[{{.*}}"norm"{{.*}}"linear"
  func.func @one_row(%x: !x, %w: !w) -> !x {
    %0 = prim.norm %x {epsilon = 0.0} : (!x) -> !x loc("norm"("aten.rms_norm.default"("ln")))
    %1 = prim.cast %0 : (!x) -> !h
    %2 = prim.matmul %1, %w : (!h, !w) -> !x loc("linear"("aten.linear.default"("fc")))
    return %2 : !x
  }

  // CHECK-LABEL: @rows_with_another_use
  // CHECK: kernel.fusion reduction
  // CHECK: kernel.fusion gemm
  func.func @rows_with_another_use(%x: !x, %w: !w) -> (!x, !h) {
    %0 = prim.norm %x {epsilon = 0.0} : (!x) -> !x
    %1 = prim.cast %0 : (!x) -> !h
    %2 = prim.matmul %1, %w : (!h, !w) -> !x
    return %2, %1 : !x, !h
  }

  // CHECK-LABEL: @rows_that_may_be_many
  // CHECK: kernel.fusion reduction
  // CHECK: kernel.fusion gemm
  func.func @rows_that_may_be_many(%x: !many, %w: !w) -> !many {
    %0 = prim.norm %x {epsilon = 0.0} : (!many) -> !many
    %1 = prim.cast %0 : (!many) -> !manyh
    %2 = prim.matmul %1, %w : (!manyh, !w) -> !many
    return %2 : !many
  }
}

// -----

!x = !prim.tensor<[1, 1024], f32>
!w = !prim.tensor<[1024, 1024], f32>

// CHECK-LABEL: @not_on_a_cpu
// CHECK: kernel.fusion reduction
// CHECK: kernel.fusion gemm
func.func @not_on_a_cpu(%x: !x, %w: !w) -> !x {
  %0 = prim.norm %x {epsilon = 0.0} : (!x) -> !x
  %1 = prim.matmul %0, %w : (!x, !w) -> !x
  return %1 : !x
}
