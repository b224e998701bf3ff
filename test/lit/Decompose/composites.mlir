// RUN: ingot-opt --decompose --split-input-file %s | FileCheck %s

!x = !prim.tensor<["s0{1..64}", 3, 8], bf16>
!w = !prim.tensor<[8, 8], bf16>
!b = !prim.tensor<[8], bf16>

// CHECK-LABEL: @linear_is_one_unbatched_product
// CHECK: %[[SUMS:.*]] = prim.matmul %{{.*}}, %arg1 {{.*}} -> !prim.tensor<["3*s0{1..64}", 8], f32>
// CHECK: %[[BIASED:.*]] = prim.map add %[[SUMS]]
// CHECK-NEXT: prim.cast %[[BIASED]]
func.func @linear_is_one_unbatched_product(%x: !x, %w: !w, %b: !b) -> !x {
  %0 = aten.call "linear.default"(%x, %w, %b) : (!x, !w, !b) -> !x
  return %0 : !x
}

// -----

!q = !prim.tensor<[1, 4, 6, 16], f16>
!k = !prim.tensor<[1, 2, 6, 16], f16>

// CHECK-LABEL: @grouped_heads_are_not_repeated
// CHECK-NEXT: prim.attention %arg0, %arg1, %arg1 {causal, scale = 2.500000e-01
// CHECK-SAME: -> !prim.tensor<[1, 6, 4, 16], f16>
// CHECK-NEXT: prim.view
// CHECK-NEXT: return
func.func @grouped_heads_are_not_repeated(%q: !q, %k: !k) -> !q {
  %0 = aten.call "scaled_dot_product_attention.default"(%q, %k, %k, none, 0.0, true, none, true)
      : (!q, !k, !k) -> !q
  return %0 : !q
}

// -----

!x = !prim.tensor<[2, 8], f32>
!s = !prim.tensor<[2, 1], f32>

// CHECK-LABEL: @unused_results_cost_nothing
// CHECK-NEXT: prim.norm %arg0 {centered
// CHECK-NEXT: return
func.func @unused_results_cost_nothing(%x: !x) -> !x {
  %0:3 = aten.call "native_layer_norm.default"(%x, [8], none, none, 1.0e-5) : (!x) -> (!x, !s, !s)
  return %0#0 : !x
}
