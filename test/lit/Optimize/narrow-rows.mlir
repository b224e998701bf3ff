// RUN: ingot-opt --narrow-rows --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{2..512}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!row = !prim.tensor<[8], f32>

// CHECK-LABEL: @the_selection_moves_to_the_input
// CHECK-NEXT: %[[ROW:.*]] = prim.view %arg0 <["s0{2..512} - 1", "d1{<8}"]>
// CHECK-NEXT: %[[NORM:.*]] = prim.norm %[[ROW]] {{.*}} loc("norm")
// CHECK-NEXT: %[[SUMS:.*]] = prim.matmul %[[NORM]], %arg1 {{.*}} -> !prim.tensor<[1, 8], f32> loc("linear")
// CHECK-NEXT: prim.map add %[[SUMS]], %[[ROW]]
func.func @the_selection_moves_to_the_input(%x: !x, %w: !w) -> !row {
  %0 = prim.norm %x {epsilon = 0.0} : (!x) -> !x loc("norm")
  %1 = prim.matmul %0, %w : (!x, !w) -> !x loc("linear")
  %2 = prim.map add %1, %x : (!x, !x) -> !x
  %3 = prim.view %2 <["s0{2..512} - 1", "d0{<8}"]> : (!x) -> !row
  return %3 : !row
}

// CHECK-LABEL: @another_use_keeps_every_row
// CHECK-NEXT: prim.map exp %arg0
func.func @another_use_keeps_every_row(%x: !x) -> (!row, !x) {
  %0 = prim.map exp %x : (!x) -> !x
  %1 = prim.view %0 <["s0{2..512} - 1", "d0{<8}"]> : (!x) -> !row
  return %1, %0 : !row, !x
}

// CHECK-LABEL: @different_selections_keep_every_row
// CHECK-NEXT: prim.map exp %arg0
func.func @different_selections_keep_every_row(%x: !x) -> (!row, !row) {
  %0 = prim.map exp %x : (!x) -> !x
  %1 = prim.view %0 <["s0{2..512} - 1", "d0{<8}"]> : (!x) -> !row
  %2 = prim.view %0 <[0, "d0{<8}"]> : (!x) -> !row
  return %1, %2 : !row, !row
}

// CHECK-LABEL: @a_right_operand_keeps_every_row
// CHECK-NEXT: %[[ALL:.*]] = prim.map exp %arg0
// CHECK: prim.matmul %{{.*}}, %[[ALL]] {{.*}} -> !prim.tensor<[1, 8], f32>
func.func @a_right_operand_keeps_every_row(%w: !w) -> !row {
  %0 = prim.map exp %w : (!w) -> !w
  %1 = prim.matmul %0, %0 : (!w, !w) -> !w
  %2 = prim.view %1 <[3, "d0{<8}"]> : (!w) -> !row
  return %2 : !row
}

// CHECK-LABEL: @it_stops_where_rows_mix
// CHECK-NEXT: prim.map exp %arg0
// CHECK: prim.map neg {{.*}} -> !prim.tensor<[1, 8], f32>
func.func @it_stops_where_rows_mix(%w: !w) -> !row {
  %0 = prim.map exp %w : (!w) -> !w
  %1 = prim.view %0 <["d1{<8}", "d0{<8}"]> : (!w) -> !w
  %2 = prim.map neg %1 : (!w) -> !w
  %3 = prim.view %2 <[3, "d0{<8}"]> : (!w) -> !row
  return %3 : !row
}
