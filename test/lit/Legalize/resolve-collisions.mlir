// RUN: ingot-opt --resolve-collisions %s | FileCheck %s

!x = !prim.tensor<[8, 4], f32>
!i = !prim.tensor<[8, 4], i64>
!rows = !prim.tensor<[8], i64>

module attributes {ingot.target = "sm_90a"} {

// One contest serves a whole row.
// CHECK-LABEL: @unknown_indices
// CHECK: prim.empty : !prim.tensor<[8, 1], i64>
// CHECK: %[[TABLE:.*]] = prim.scatter {{.*}} with max {prim.atomic_max}
// CHECK: prim.gather %[[TABLE]]
// CHECK: prim.scatter %arg1 into %arg0 {{.*}} {prim.skips}
func.func @unknown_indices(%x: !x, %updates: !x, %rows: !rows) -> !x {
  %i = prim.view %rows <["d0{<8}"]> : (!rows) -> !i
  %0 = prim.scatter %updates into %x <[0, "d1{<4}"]> at [0] = %i : (!x, !x, !i) -> !x
  return %0 : !x
}

// CHECK-LABEL: @indices_that_cannot_repeat
// CHECK-NOT: prim.empty
// CHECK: return
func.func @indices_that_cannot_repeat(%x: !x, %updates: !x, %start: !prim.tensor<[], i64>) -> !x {
  %order = prim.argsort %updates : (!x) -> !i
  %0 = prim.scatter %updates into %x <["d0{<8}", 0]> at [1] = %order : (!x, !x, !i) -> !x
  %starts = prim.view %start <[]> : (!prim.tensor<[], i64>) -> !i
  %steps = prim.iota <"d0{<8}"> : !i
  %run = prim.map add %starts, %steps : (!i, !i) -> !i
  %1 = prim.scatter %updates into %0 <[0, "d1{<4}"]> at [0] = %run : (!x, !x, !i) -> !x
  return %1 : !x
}

}
