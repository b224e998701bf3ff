// RUN: ingot-opt --decompose %s | FileCheck %s

!bf16 = !prim.tensor<[4], bf16>
!i32 = !prim.tensor<[4], i32>

// CHECK-LABEL: @single_add_keeps_its_type
// CHECK-NEXT: %[[SUM:.*]] = prim.map add %arg0, %arg1 {{.*}} -> !prim.tensor<[4], bf16>
// CHECK-NEXT: return %[[SUM]]
func.func @single_add_keeps_its_type(%a: !bf16, %b: !bf16) -> !bf16 {
  %0 = aten.call "add.Tensor"(%a, %b) : (!bf16, !bf16) -> !bf16
  return %0 : !bf16
}

// CHECK-LABEL: @scalar_is_not_rounded
// CHECK: prim.constant(1.000000e-01 : f64) : !prim.tensor<[], f32>
// CHECK: prim.map mul {{.*}} -> !prim.tensor<[4], f32>
// CHECK-NEXT: prim.cast {{.*}} -> !prim.tensor<[4], bf16>
func.func @scalar_is_not_rounded(%a: !bf16) -> !bf16 {
  %0 = aten.call "mul.Tensor"(%a, 0.1) : (!bf16) -> !bf16
  return %0 : !bf16
}

// CHECK-LABEL: @rank_zero_does_not_promote_within_a_kind
// CHECK: prim.cast %arg1 {{.*}} -> !prim.tensor<[], i32>
// CHECK: prim.map add {{.*}} -> !prim.tensor<[4], i32>
func.func @rank_zero_does_not_promote_within_a_kind(%a: !i32, %b: !prim.tensor<[], i64>) -> !i32 {
  %0 = aten.call "add.Tensor"(%a, %b) : (!i32, !prim.tensor<[], i64>) -> !i32
  return %0 : !i32
}

// CHECK-LABEL: @composite_rounds_once
// CHECK-NEXT: prim.cast %arg0 {{.*}} -> !prim.tensor<[4], f32>
// CHECK-NOT: bf16
// CHECK: %[[RESULT:.*]] = prim.cast {{.*}} -> !prim.tensor<[4], bf16>
// CHECK-NEXT: return %[[RESULT]]
func.func @composite_rounds_once(%a: !bf16) -> !bf16 {
  %0 = aten.call "silu.default"(%a) : (!bf16) -> !bf16
  return %0 : !bf16
}
