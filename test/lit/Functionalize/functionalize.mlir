// RUN: ingot-opt %s --functionalize | FileCheck %s

!t = !aten.tensor<[2, 3], f32>
!transposed = !aten.tensor<[3, 2], f32, strides [1, 3]>
!row = !aten.tensor<[3], f32, offset 3>
!pair = !aten.tensor<[2], f32, strides [2], offset 3>

// CHECK: prim.global @weight : {{.*}}f32>{{$}}
// CHECK: prim.global @cache : {{.*}} {state}
prim.global @weight : !prim.tensor<[2, 3], f32>
prim.global @cache : !prim.tensor<[2, 3], f32>

// CHECK-LABEL: @state
// CHECK-DAG: %[[W:.*]] = prim.read @weight
// CHECK-DAG: %[[C:.*]] = prim.read @cache
// CHECK: %[[NEW:.*]] = aten.call "add.Tensor"(%[[C]], %[[W]], 1)
// CHECK-NEXT: prim.write %[[NEW]] to %[[C]]
// CHECK-NEXT: return
func.func @state() {
  %w = aten.global @weight : !t
  %c = aten.global @cache : !t
  %0 = aten.call "add_.Tensor"(%c, %w) : (!t, !t) -> !t
  return
}

// A write through a chain of views is one scatter, and an older view sees it.
// CHECK-LABEL: @chain
// CHECK: %[[NEW:.*]] = aten.call "relu.default"
// CHECK-NEXT: %[[ALL:.*]] = prim.scatter %[[NEW]] into %arg0 <[1, "2*d0{<2}"]>
// CHECK-NEXT: %[[T:.*]] = prim.view %[[ALL]] <["d1{<2}", "d0{<3}"]>
// CHECK-NEXT: prim.write %[[ALL]] to %arg0
// CHECK-NEXT: return %[[T]]
func.func @chain(%x: !t) -> !transposed {
  %older = aten.call "t.default"(%x) : (!t) -> !transposed
  %row = aten.call "select.int"(%x, 0, -1) : (!t) -> !row
  %ends = aten.call "slice.Tensor"(%row, 0, 0, 9223372036854775807, 2) : (!row) -> !pair
  %0 = aten.call "relu_.default"(%ends) : (!pair) -> !pair
  return %older : !transposed
}

// A view that covers its storage needs no scatter, and a clone keeps the old value.
// CHECK-LABEL: @covering
// CHECK-NOT: prim.scatter
// CHECK: prim.write
// CHECK-NEXT: return %arg0
func.func @covering(%x: !t) -> !t {
  %old = aten.call "clone.default"(%x) : (!t) -> !t
  %view = aten.call "t.default"(%x) : (!t) -> !transposed
  %0 = aten.call "neg_.default"(%view) : (!transposed) -> !transposed
  return %old : !t
}

// CHECK-LABEL: @physical_order
// CHECK-SAME: %arg0: !prim.tensor<[2, 3], f32> {ingot.name = "x", ingot.order = array<i64: 1, 0>}
// CHECK-SAME: -> !prim.tensor<[3, 2], f32>
func.func @physical_order(%x: !transposed {ingot.name = "x"}) -> !transposed {
  return %x : !transposed
}

// as_strided addresses the storage, starting where its argument does.
// CHECK-LABEL: @strided
// CHECK-NEXT: prim.view %arg0 <[1, "2*d0{<2}"]>
func.func @strided(%x: !t) -> !pair {
  %row = aten.call "select.int"(%x, 0, 1) : (!t) -> !row
  %0 = aten.call "as_strided.default"(%row, [2], [2]) : (!row) -> !pair
  return %0 : !pair
}

// CHECK-LABEL: @out
// CHECK-NEXT: %[[NEW:.*]] = aten.call "neg.default"(%arg0) {{.*}} -> !prim.tensor<[2, 3], f64>
// CHECK-NEXT: prim.write %[[NEW]] to %arg1
func.func @out(%x: !t, %y: !aten.tensor<[2, 3], f64>) {
  %0 = aten.call "neg.out"(%x, %y) : (!t, !aten.tensor<[2, 3], f64>) -> !aten.tensor<[2, 3], f64>
  return
}

!dynamic = !aten.tensor<["s0{1..8}"], f32>

// CHECK-LABEL: @guarded
// CHECK-SAME: text = "aten.select.int needs index 1 to lie within size s0"
func.func @guarded(%x: !dynamic) -> !aten.tensor<[], f32> {
  %0 = aten.call "select.int"(%x, 0, 1) : (!dynamic) -> !aten.tensor<[], f32>
  return %0 : !aten.tensor<[], f32>
}

// CHECK-LABEL: @unguarded
// CHECK-NOT: ingot.guards
// CHECK: prim.view %arg0 <["s0{1..8} - 1"]>
func.func @unguarded(%x: !dynamic) -> !aten.tensor<[], f32> {
  %0 = aten.call "select.int"(%x, 0, -1) : (!dynamic) -> !aten.tensor<[], f32>
  return %0 : !aten.tensor<[], f32>
}
