// RUN: ingot-opt %s --order-writes | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: ingot-opt %s --order-writes='dce cse' | FileCheck %s --implicit-check-not=keep
// RUN: ingot-opt %s --order-writes --decompose --simplify --lower-stores | FileCheck %s --check-prefix=LOWERED

!t = !aten.tensor<[2, 3], f32>
!row = !aten.tensor<[3], f32, offset 3>

// KEPT: module attributes {ingot.keep_repeats}

// CHECK-LABEL: @in_order
// CHECK: %[[DEAD:.*]] = aten.call "exp.default"(%arg0)
// KEPT-NEXT: prim.keep %[[DEAD]]
// CHECK: %[[NEW:.*]] = aten.call "relu.default"
// CHECK-NEXT: %[[FIRST:.*]] = prim.store %[[NEW]] into %arg0 <[1, "d0{<3}"]>
// CHECK-NEXT: %[[NEGATED:.*]] = aten.call "neg.default"(%[[FIRST]])
// CHECK-NEXT: %[[SECOND:.*]] = prim.store %[[NEGATED]] into %[[FIRST]]
// CHECK-NEXT: prim.write %[[SECOND]] to %arg0
func.func @in_order(%x: !t) {
  %0 = aten.call "exp.default"(%x) : (!t) -> !t
  %row = aten.call "select.int"(%x, 0, 1) : (!t) -> !row
  %1 = aten.call "relu_.default"(%row) : (!row) -> !row
  %2 = aten.call "neg_.default"(%x) : (!t) -> !t
  return
}

// CHECK-LABEL: @a_temporary_gets_memory
// CHECK: %[[MEMORY:.*]] = prim.empty
// CHECK-NEXT: %[[COPY:.*]] = prim.store %arg0 into %[[MEMORY]]
// CHECK: prim.store %{{.*}} into %[[COPY]]
func.func @a_temporary_gets_memory(%x: !t) {
  %0 = aten.call "clone.default"(%x) : (!t) -> !t
  %1 = aten.call "neg_.default"(%0) : (!t) -> !t
  return
}

// LOWERED-LABEL: @a_reader_runs_before_the_write
// LOWERED: %[[OLD:.*]] = prim.map exp %arg0
// LOWERED: %[[SETTLED:.*]] = prim.pack %[[OLD]]
// LOWERED-NEXT: prim.scatter %{{.*}} into %arg0 {{.*}} {prim.ordered}
// LOWERED: return %[[SETTLED]]
func.func @a_reader_runs_before_the_write(%x: !t) -> !t {
  %0 = aten.call "exp.default"(%x) : (!t) -> !t
  %1 = aten.call "neg_.default"(%x) : (!t) -> !t
  return %0 : !t
}
