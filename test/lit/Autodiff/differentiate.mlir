// RUN: ingot-opt --differentiate --simplify --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s \
// RUN:   --implicit-check-not=prim.scatter --implicit-check-not=prim.detach

!x = !prim.tensor<["s0{2..64}", 8], bf16>
!y = !prim.tensor<["s0{2..64}", 4], bf16>
!sums = !prim.tensor<["s0{2..64}", 4], f32>
!w = !prim.tensor<[8, 4], bf16>
!wt = !prim.tensor<[4, 8], bf16>

prim.global @w : !w {file = "w", ingot.trainable, state, tensors = [
  {name = "layer.weight", sizes = array<i64: 8, 4>, strides = array<i64: 4, 1>, offset = 0, requires_grad}]}

// The product keeps 16-bit operands and its origin, and gives the weight's own layout.
// CHECK-LABEL: @forward
// CHECK-SAME: %arg1: {{.*}} {ingot.name = "grad_output_0", ingot.tangent = 0 : i64}
// CHECK-SAME: {ingot.gradient = @w, ingot.name = "layer.weight"}
// CHECK: prim.matmul
// CHECK: %[[SUMS:.*]] = prim.matmul {{.*}}bf16>) -> !prim.tensor<[8, 4], f32> loc("linear")
// CHECK-NEXT: %[[DW:.*]] = prim.cast %[[SUMS]]
// CHECK-NEXT: return %{{.*}}, %[[DW]]
func.func @forward(%x: !x) -> !y attributes {ingot.train} {
  %w = prim.read @w : !w
  %t = prim.view %w <["d1{<8}", "d0{<4}"]> : (!w) -> !wt
  %0 = prim.matmul %x, %t : (!x, !wt) -> !sums loc("linear")
  %1 = prim.cast %0 : (!sums) -> !y
  return %1 : !y
}

// -----

!x = !prim.tensor<[6], f32>
!part = !prim.tensor<[3], f32>
!wide = !prim.tensor<[3, 5], f32>

// A broadcast gives a sum, and slices that tile their source a concatenation.
// CHECK-LABEL: @forward
// CHECK: %[[SUM:.*]] = prim.reduce sum %arg2
// CHECK: prim.concat %arg1, %{{.*}} along 0
func.func @forward(%x: !x {ingot.requires_grad}) -> (!part, !wide) attributes {ingot.train} {
  %0 = prim.view %x <["d0{<3}"]> : (!x) -> !part
  %1 = prim.view %x <["d0{<3} + 3"]> : (!x) -> !wide
  return %0, %1 : !part, !wide
}

// -----

!x = !prim.tensor<[6], f32>

func.func @forward(%x: !x {ingot.requires_grad}) -> !x attributes {ingot.train} {
  // expected-error @+1 {{prim.scan has no gradient}}
  %0 = prim.scan max %x : (!x) -> !x
  return %0 : !x
}
