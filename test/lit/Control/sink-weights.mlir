// RUN: ingot-opt --sink-weights %s | FileCheck %s

!x = !prim.tensor<[8], f32>

prim.global @weight : !x {file = "w"}
prim.global @cache : !x {file = "c", state}

// State may have changed by the time of the call, and a loop writes what it carries.
// CHECK-LABEL: @forward
// CHECK: %[[WEIGHT:.*]] = prim.read @weight
// CHECK: %[[CACHE:.*]] = prim.read @cache
// CHECK: prim.loop {{.*}} times @step(%[[WEIGHT]], %[[CACHE]]) :
func.func @forward() -> !x {
  %weight = prim.read @weight : !x
  %cache = prim.read @cache : !x
  %0 = prim.loop #prim.expr<3> times @step(%weight, %weight, %cache) : (!x, !x, !x) -> !x
  return %0 : !x
}

// CHECK-LABEL: private @step
// CHECK-NEXT: %[[WEIGHT:.*]] = prim.read @weight
// CHECK-NEXT: prim.map add %[[WEIGHT]], %arg1
func.func private @step(%carried: !x, %weight: !x, %cache: !x) {
  %0 = prim.map add %weight, %cache : (!x, !x) -> !x
  prim.write %0 to %carried : !x
  return
}
