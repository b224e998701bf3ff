// RUN: ingot-opt --concat-in-place --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!two = !prim.tensor<["2*s0{1..64}", 8], f32>
!three = !prim.tensor<["3*s0{1..64}", 8], f32>

// CHECK-LABEL: @parts_are_scattered_at_their_offsets
// CHECK: %[[PART:.*]] = prim.map abs
// CHECK: %[[EMPTY:.*]] = prim.empty
// CHECK: %[[HALF:.*]] = prim.scatter %[[PART]] into %[[EMPTY]] <["d0{<s0{1..64}}", "d1{<8}"]> {{.*}} loc("cat")
// CHECK: %[[WHOLE:.*]] = prim.scatter %arg0 into %[[HALF]] <["d0{<s0{1..64}} + s0{1..64}", "d1{<8}"]>
// CHECK: return %[[WHOLE]]
func.func @parts_are_scattered_at_their_offsets(%x: !x, %w: !w) -> !two {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map abs %0 : (!x) -> !x
  %2 = prim.concat %1, %x along 0 : (!x, !x) -> !two loc("cat")
  return %2 : !two
}

// CHECK-LABEL: @equal_shapes_get_their_own_tensors
// CHECK-COUNT-2: prim.empty
func.func @equal_shapes_get_their_own_tensors(%x: !x, %w: !w) -> (!two, !two) {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.concat %0, %x along 0 : (!x, !x) -> !two
  %2 = prim.matmul %0, %w : (!x, !w) -> !x
  %3 = prim.concat %2, %x along 0 : (!x, !x) -> !two
  return %1, %3 : !two, !two
}

// CHECK-LABEL: @one_that_is_never_stored_stays
// CHECK: prim.concat
func.func @one_that_is_never_stored_stays(%x: !x, %w: !w) -> !two {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.concat %0, %x along 0 : (!x, !x) -> !two
  %2 = prim.map exp %1 : (!two) -> !two
  return %2 : !two
}

// CHECK-LABEL: @one_that_would_take_more_launches_stays
// CHECK: prim.concat
func.func @one_that_would_take_more_launches_stays(%x: !x, %y: !x, %w: !w) -> !three {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.concat %0, %x, %y along 0 : (!x, !x, !x) -> !three
  return %1 : !three
}
