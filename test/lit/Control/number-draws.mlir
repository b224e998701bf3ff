// RUN: ingot-opt --number-draws --simplify %s | FileCheck %s

!bits = !prim.tensor<[8], i64>

// CHECK: prim.global @ingot.random : !prim.tensor<[2], i64> {state}

// CHECK-LABEL: @twice
// CHECK: %[[STATE:.*]] = prim.read @ingot.random
// CHECK: prim.random %[[SEED:[0-9]+]],
// CHECK: prim.constant(1 : i64)
// CHECK: prim.random %[[SEED]],
// CHECK: prim.iota <"2*d0{<2}">
// CHECK: prim.write %{{.*}} to %[[STATE]]
func.func @twice() -> (!bits, !bits) {
  %0 = prim.draw : !bits
  %1 = prim.draw : !bits
  return %0, %1 : !bits, !bits
}

// CHECK-LABEL: @never
// CHECK-NEXT: return
func.func @never(%x: !bits) -> !bits {
  return %x : !bits
}

// CHECK-LABEL: @in_a_loop
// CHECK: %[[LOOP:.*]]:2 = prim.loop {{.*}} times @step
// CHECK: prim.write %[[LOOP]]#1
func.func @in_a_loop(%x: !bits) -> !bits {
  %0 = prim.loop #prim.expr<5> times @step(%x) : (!bits) -> !bits
  return %0 : !bits
}

// CHECK-LABEL: private @step
// CHECK: prim.random
// CHECK: prim.write %{{.*}} to %arg1
func.func private @step(%x: !bits) {
  %0 = prim.draw : !bits
  prim.write %0 to %x : !bits
  return
}
