// RUN: ingot-opt --align-products %s | FileCheck %s

!x = !prim.tensor<[64, 32], bf16>
!w = !prim.tensor<[509, 32], bf16>
!f = !prim.tensor<[64, 509], f32>
!h = !prim.tensor<[64, 509], bf16>

module attributes {ingot.target = "sm_90a"} {
  // CHECK-LABEL: @a_reduction_ignores_the_extra_columns
  // CHECK: %[[W:.*]] = prim.pad %arg1 {{.*}} -> !prim.tensor<[512, 32], bf16>
  // CHECK: %[[Y:.*]] = prim.matmul %arg0, %[[W]]
  // CHECK: prim.constant(509 : i64)
  // CHECK: %[[LEAST:.*]] = prim.constant(0xFFF0000000000000 : f64)
  // CHECK: %[[SEEN:.*]] = prim.map select %{{.*}}, %[[Y]], %[[LEAST]]
  // CHECK: prim.reduce max %[[SEEN]]
  func.func @a_reduction_ignores_the_extra_columns(%x: !x, %w: !w) -> !prim.tensor<[64], f32> {
    %0 = prim.matmul %x, %w : (!x, !w) -> !f
    %1 = prim.reduce max %0 : (!f) -> !prim.tensor<[64], f32>
    return %1 : !prim.tensor<[64], f32>
  }

  // CHECK-LABEL: @a_returned_product_stays
  // CHECK-NOT: 512
  // CHECK: return
  func.func @a_returned_product_stays(%x: !x, %w: !w) -> !h {
    %0 = prim.matmul %x, %w : (!x, !w) -> !f
    %1 = prim.cast %0 : (!f) -> !h
    return %1 : !h
  }

  // CHECK-LABEL: @an_operand_is_computed_into_aligned_rows
  // CHECK: %[[WIDE:.*]] = prim.cast {{.*}} -> !prim.tensor<[64, 512], bf16>
  // CHECK: %[[SLICE:.*]] = prim.view %[[WIDE]] {{.*}} -> !prim.tensor<[64, 509], bf16>
  // CHECK: prim.matmul %[[SLICE]], %[[SLICE]]
  func.func @an_operand_is_computed_into_aligned_rows(%y: !f) -> !prim.tensor<[64, 64], f32> {
    %0 = prim.cast %y : (!f) -> !h
    %1 = prim.matmul %0, %0 : (!h, !h) -> !prim.tensor<[64, 64], f32>
    return %1 : !prim.tensor<[64, 64], f32>
  }
}
