// RUN: ingot-opt --partition --update-in-place %s | FileCheck %s

!x = !prim.tensor<[4, 4], f32>

// CHECK-LABEL: @element_by_element
// CHECK: kernel.updates = array<i64: 0>
func.func @element_by_element(%x: !x, %y: !x) {
  %0 = prim.map add %x, %y : (!x, !x) -> !x
  prim.write %0 to %x : !x
  return
}

// CHECK-LABEL: @other_threads_read_it
// CHECK-NOT: kernel.updates
func.func @other_threads_read_it(%x: !x) {
  %0 = prim.view %x <["d1{<4}", "d0{<4}"]> : (!x) -> !x
  %1 = prim.map add %x, %0 : (!x, !x) -> !x
  prim.write %1 to %x : !x
  return
}

// CHECK-LABEL: @the_old_value_is_returned
// CHECK-NOT: kernel.updates
func.func @the_old_value_is_returned(%x: !x) -> !x {
  %0 = prim.map neg %x : (!x) -> !x
  prim.write %0 to %x : !x
  return %x : !x
}
