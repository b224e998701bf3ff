// RUN: ingot-opt --fold-scales --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{2..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!row = !prim.tensor<[8], f32>

prim.global @w : !w {file = "w"}
prim.global @scale : !row {file = "scale"}
prim.global @bias : !row {file = "bias"}

// CHECK-LABEL: @the_scale_moves_into_the_weights_and_the_bias
// CHECK-DAG: %[[W:.*]] = prim.read @w
// CHECK-DAG: %[[SCALE:.*]] = prim.read @scale
// CHECK: %[[BY_ROW:.*]] = prim.view %[[SCALE]] <["d0{<8}"]>
// CHECK: %[[SCALED:.*]] = prim.map mul %[[W]], %[[BY_ROW]]
// CHECK: %[[SUMS:.*]] = prim.matmul %arg0, %[[SCALED]]
// CHECK: prim.map mul {{.*}} -> !prim.tensor<[8], f32>
// CHECK: %[[OUT:.*]] = prim.map add %[[SUMS]], {{.*}} loc(fused[{{.*}}"batch_norm"
// CHECK-NEXT: return %[[OUT]]
func.func @the_scale_moves_into_the_weights_and_the_bias(%x: !x) -> !x {
  %w = prim.read @w : !w
  %scale = prim.read @scale : !row
  %bias = prim.read @bias : !row
  %scales = prim.view %scale <["d1{<8}"]> : (!row) -> !x
  %biases = prim.view %bias <["d1{<8}"]> : (!row) -> !x
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map add %0, %biases : (!x, !x) -> !x
  %2 = prim.map mul %1, %scales : (!x, !x) -> !x loc("batch_norm")
  return %2 : !x
}

// CHECK-LABEL: @a_product_with_another_use_stays
// CHECK: %[[SUMS:.*]] = prim.matmul
// CHECK-NEXT: prim.map mul %[[SUMS]]
func.func @a_product_with_another_use_stays(%x: !x) -> (!x, !x) {
  %w = prim.read @w : !w
  %scale = prim.read @scale : !row
  %scales = prim.view %scale <["d1{<8}"]> : (!row) -> !x
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map mul %0, %scales : (!x, !x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @a_scale_that_is_not_constant_stays
// CHECK: %[[SUMS:.*]] = prim.matmul
// CHECK-NEXT: prim.map mul %[[SUMS]]
func.func @a_scale_that_is_not_constant_stays(%x: !x, %scale: !row) -> !x {
  %w = prim.read @w : !w
  %scales = prim.view %scale <["d1{<8}"]> : (!row) -> !x
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map mul %0, %scales : (!x, !x) -> !x
  return %1 : !x
}

// CHECK-LABEL: @a_scale_of_rows_stays
// CHECK: %[[SUMS:.*]] = prim.matmul
// CHECK-NEXT: prim.map mul %[[SUMS]]
func.func @a_scale_of_rows_stays(%x: !w) -> !w {
  %w = prim.read @w : !w
  %scale = prim.read @scale : !row
  %scales = prim.view %scale <["d0{<8}"]> : (!row) -> !w
  %0 = prim.matmul %x, %w : (!w, !w) -> !w
  %1 = prim.map mul %0, %scales : (!w, !w) -> !w
  return %1 : !w
}
