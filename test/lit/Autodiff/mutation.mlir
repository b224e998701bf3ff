// RUN: ingot-opt --order-writes --decompose --simplify --differentiate --simplify \
// RUN:   --split-training="min-cut=false" %s | FileCheck %s

!t = !aten.tensor<[4], f32>

prim.global @scale : !prim.tensor<[4], f32> {file = "scale"}

// Every mutation stays in the forward pass, in order. The backward pass gets the input and the
// state as they were when the products read them, and reads neither again.
// CHECK-LABEL: func.func @forward
// CHECK: %[[OLD:.*]] = prim.read @scale
// CHECK: prim.map mul %arg0, %[[OLD]]
// CHECK: prim.store %{{.*}} into %[[OLD]]
// CHECK: prim.map mul %{{.*}}, %arg1
// CHECK: prim.store %{{.*}} into %arg1
// CHECK: return %{{.*}}, %arg1, %[[OLD]] :
// CHECK-LABEL: func.func @backward
// CHECK-NEXT: %[[G:.*]] = prim.map mul %arg2, %arg3
// CHECK-NEXT: %[[DX:.*]] = prim.map mul %[[G]], %arg4
// CHECK-NEXT: return %[[DX]]
func.func @forward(%x: !t {ingot.requires_grad}, %counts: !t) -> !t attributes {ingot.train} {
  %scale = aten.global @scale : !t
  %alias = aten.call "alias.default"(%scale) : (!t) -> !t
  %0 = aten.call "mul.Tensor"(%x, %scale) : (!t, !t) -> !t
  %1 = aten.call "neg_.default"(%alias) : (!t) -> !t
  %2 = aten.call "mul.Tensor"(%0, %counts) : (!t, !t) -> !t
  %3 = aten.call "exp_.default"(%counts) : (!t) -> !t
  return %2 : !t
}
