// RUN: ingot-opt --simplify --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{1..64}", 8], f32>
!t = !prim.tensor<[8, "s0{1..64}"], f32>
!flat = !prim.tensor<["8*s0{1..64}"], f32>
!row = !prim.tensor<[8], f32>
!h = !prim.tensor<["s0{1..64}", 8], bf16>
!i = !prim.tensor<["s0{1..64}", 8], i64>
!b = !prim.tensor<["s0{1..64}", 8], i1>

// CHECK-NOT: prim.global @unread
// CHECK: prim.global @read
// CHECK-NOT: prim.global @unread
// CHECK: prim.global @unread_state
prim.global @unread : !row {file = "a"}
prim.global @read : !row {file = "b"}
prim.global @unread_state : !row {file = "c", state}

// CHECK-LABEL: @unused_work_goes
// CHECK-NEXT: %[[W:.*]] = prim.read @read
// CHECK-NEXT: return %[[W]]
func.func @unused_work_goes() -> !row {
  %0 = prim.read @unread : !row
  %1 = prim.map exp %0 : (!row) -> !row
  %2 = prim.read @read : !row
  return %2 : !row
}

// CHECK-LABEL: @views_compose_with_both_origins
// CHECK-NEXT: %[[ROW:.*]] = prim.view %arg0 <["s0{1..64} - 1", "d0{<8}"]> {{.*}} loc(fused["t", "select"])
// CHECK-NEXT: return %[[ROW]]
func.func @views_compose_with_both_origins(%x: !x) -> !row {
  %0 = prim.view %x <["d1{<s0{1..64}}", "d0{<8}"]> : (!x) -> !t loc("t")
  %1 = prim.view %0 <["d0{<8}", "s0{1..64} - 1"]> : (!t) -> !row loc("select")
  return %1 : !row
}

// CHECK-LABEL: @reshapes_cancel_at_any_size
// CHECK-NEXT: return %arg0
func.func @reshapes_cancel_at_any_size(%x: !x) -> !x {
  %0 = prim.view %x <["d0{<8*s0{1..64}} // 8", "d0{<8*s0{1..64}} % 8"]> : (!x) -> !flat
  %1 = prim.view %0 <["8*d0{<s0{1..64}} + d1{<8}"]> : (!flat) -> !x
  return %1 : !x
}

// CHECK-LABEL: @no_view_of_a_constant_or_iota
// CHECK-NEXT: prim.constant(2.0{{.*}}) : !prim.tensor<["s0{1..64}", 8], f32>
// CHECK-NEXT: prim.iota <"3*d1{<8}"> : !prim.tensor<["s0{1..64}", 8], i64>
// CHECK-NEXT: return
func.func @no_view_of_a_constant_or_iota() -> (!x, !i) {
  %0 = prim.constant(2.0) : !row
  %1 = prim.view %0 <["d1{<8}"]> : (!row) -> !x
  %2 = prim.iota <"3*d0{<8}"> : !prim.tensor<[8], i64>
  %3 = prim.view %2 <["d1{<8}"]> : (!prim.tensor<[8], i64>) -> !i
  return %1, %3 : !x, !i
}

// CHECK-LABEL: @repeated_work_has_both_origins
// CHECK-NEXT: %[[ONE:.*]] = prim.map exp {{.*}} loc(fused["first", "second"])
// CHECK-NEXT: return %[[ONE]], %[[ONE]]
func.func @repeated_work_has_both_origins(%x: !x) -> (!x, !x) {
  %0 = prim.map exp %x : (!x) -> !x loc("first")
  %1 = prim.map exp %x : (!x) -> !x loc("second")
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @effects_stay_unless_they_do_nothing
// CHECK-NEXT: prim.assert %arg2, "unknown"
// CHECK-NEXT: prim.write %arg0 to %arg1
// CHECK-NEXT: return
func.func @effects_stay_unless_they_do_nothing(%x: !x, %y: !x, %b: !b) {
  %row = prim.iota <"d0{<s0{1..64}}"> : !i
  %rows = prim.iota <"s0{1..64}"> : !i
  %within = prim.map lt %row, %rows : (!i, !i) -> !b
  prim.assert %within, "always" : !b
  prim.assert %b, "unknown" : !b
  prim.write %x to %x : !x
  prim.write %x to %y : !x
  return
}

// CHECK-LABEL: @an_index_in_range_becomes_a_view
// CHECK-NEXT: prim.view %arg0 <["-d0{<s0{1..64}} + s0{1..64} - 1", "d1{<8}"]>
// CHECK-NEXT: return
func.func @an_index_in_range_becomes_a_view(%x: !x) -> !x {
  %row = prim.iota <"d0{<s0{1..64}}"> : !i
  %last = prim.iota <"s0{1..64} - 1"> : !i
  %at = prim.map sub %last, %row : (!i, !i) -> !i
  %0 = prim.gather %x <[0, "d1{<8}"]> at [0] = %at : (!x, !i) -> !x
  return %0 : !x
}

// CHECK-LABEL: @an_index_that_may_fault_stays
// CHECK: prim.gather
func.func @an_index_that_may_fault_stays(%x: !x) -> !x {
  %at = prim.iota <"d1{<8}"> : !i
  %0 = prim.gather %x <[0, "d1{<8}"]> at [0] = %at : (!x, !i) -> !x
  return %0 : !x
}

// CHECK-LABEL: @arithmetic_that_wraps_is_not_folded
// CHECK: prim.map mul
// CHECK: prim.map le
func.func @arithmetic_that_wraps_is_not_folded() -> !b {
  %0 = prim.iota <"d1{<8}"> : !i
  %huge = prim.constant(4611686018427387904) : !i
  %zero = prim.constant(0) : !i
  %1 = prim.map mul %0, %huge : (!i, !i) -> !i
  %2 = prim.map le %zero, %1 : (!i, !i) -> !b
  return %2 : !b
}

// -0.0 + 0.0 is 0.0.
// CHECK-LABEL: @only_exact_identities
// CHECK: %[[SUM:.*]] = prim.map add %arg0
// CHECK-NEXT: return %arg0, %[[SUM]]
func.func @only_exact_identities(%x: !x) -> (!x, !x) {
  %one = prim.constant(1.0) : !x
  %zero = prim.constant(0.0) : !x
  %0 = prim.map mul %x, %one : (!x, !x) -> !x
  %1 = prim.map add %x, %zero : (!x, !x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @only_lossless_casts_cancel
// CHECK-NEXT: %[[NARROW:.*]] = prim.cast %arg1
// CHECK-NEXT: %[[WIDE:.*]] = prim.cast %[[NARROW]]
// CHECK-NEXT: return %arg0, %[[WIDE]]
func.func @only_lossless_casts_cancel(%h: !h, %x: !x) -> (!h, !x) {
  %0 = prim.cast %h : (!h) -> !x
  %1 = prim.cast %0 : (!x) -> !h
  %2 = prim.cast %x : (!x) -> !h
  %3 = prim.cast %2 : (!h) -> !x
  return %1, %3 : !h, !x
}

!half = !prim.tensor<["s0{1..64}", 4], f32>

// CHECK-LABEL: @slices_join_only_in_order
// CHECK: %[[SWAPPED:.*]] = prim.concat
// CHECK-NEXT: return %arg0, %[[SWAPPED]]
func.func @slices_join_only_in_order(%x: !x) -> (!x, !x) {
  %low = prim.view %x <["d0{<s0{1..64}}", "d1{<4}"]> : (!x) -> !half
  %high = prim.view %x <["d0{<s0{1..64}}", "d1{<4} + 4"]> : (!x) -> !half
  %0 = prim.concat %low, %high along 1 : (!half, !half) -> !x
  %1 = prim.concat %high, %low along 1 : (!half, !half) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @a_slice_of_one_part
// CHECK-NEXT: return %arg1
func.func @a_slice_of_one_part(%a: !half, %b: !half) -> !half {
  %0 = prim.concat %a, %b along 1 : (!half, !half) -> !x
  %1 = prim.view %0 <["d0{<s0{1..64}}", "d1{<4} + 4"]> : (!x) -> !half
  return %1 : !half
}

// CHECK-LABEL: @a_full_overwrite_forgets_the_destination
// CHECK-NEXT: %[[SUM:.*]] = prim.scatter {{.*}} with sum
// CHECK-NEXT: return %arg1, %[[SUM]]
func.func @a_full_overwrite_forgets_the_destination(%x: !x, %y: !x) -> (!x, !x) {
  %0 = prim.scatter %y into %x <["d0{<s0{1..64}}", "d1{<8}"]> : (!x, !x) -> !x
  %1 = prim.scatter %y into %x <["d0{<s0{1..64}}", "d1{<8}"]> with sum : (!x, !x) -> !x
  return %0, %1 : !x, !x
}
