// RUN: ingot-opt --attach-gradients --prune-detached %s | FileCheck %s

!t = !prim.tensor<[3], f32>

// Only what depends on a trained value stays detached.
// CHECK-LABEL: @forward
// CHECK: %[[Y:.*]] = aten.call "relu.default"(%arg0)
// CHECK: %[[LIKE:.*]] = prim.map select %{{.*}}, %{{.*}}, %arg0
// CHECK: %[[RELU:.*]] = prim.detach %[[Y]] like %[[LIKE]]
// CHECK: %[[HELD:.*]] = prim.detach %[[RELU]] :
// CHECK: %[[EXP:.*]] = aten.call "exp.default"(%arg0)
// CHECK: return %[[HELD]], %[[EXP]], %arg1
func.func @forward(%x: !t {ingot.requires_grad}, %plain: !t) -> (!t, !t, !t)
    attributes {ingot.train} {
  %0 = aten.call "relu.default"(%x) : (!t) -> !t
  %1 = aten.call "detach_copy.default"(%0) : (!t) -> !t
  %2 = aten.call "exp.default"(%x) : (!t) -> !t
  %3 = aten.call "detach_copy.default"(%plain) : (!t) -> !t
  return %1, %2, %3 : !t, !t, !t
}
