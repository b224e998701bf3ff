// RUN: ingot-opt --split-training="min-cut=false" %s | FileCheck %s --check-prefixes=CHECK,DEFAULT
// RUN: ingot-opt --split-training %s | FileCheck %s --check-prefixes=CHECK,MIN-CUT
// RUN: ingot-opt --split-training="budget=0" %s | FileCheck %s --check-prefixes=CHECK,NOTHING
// RUN: ingot-opt --split-training="min-cut=false checkpoint=block" %s \
// RUN:   | FileCheck %s --check-prefixes=CHECK,BLOCK

!t = !prim.tensor<[64, 64], f32>

// CHECK-LABEL: func.func @forward(%arg0: {{[^%]*}}) ->
// CHECK-NEXT: %[[PRODUCT:.*]] = prim.matmul %arg0, %arg0
// CHECK-NEXT: %[[EXP:.*]] = prim.map exp %[[PRODUCT]]
// CHECK-NEXT: %[[SIN:.*]] = prim.map sin %[[EXP]]
// CHECK-NEXT: %[[Y:.*]] = prim.map tanh %[[SIN]]
// DEFAULT-NEXT: return %[[Y]], %[[EXP]], %[[Y]] :
// MIN-CUT-NEXT: return %[[Y]], %[[EXP]] :
// NOTHING-NEXT: return %[[Y]] :
// BLOCK-NEXT: return %[[Y]], %[[Y]] :

// CHECK-LABEL: func.func @backward
// MIN-CUT-NEXT: prim.map sin %arg2
// MIN-CUT-NEXT: prim.map tanh
// NOTHING-NEXT: prim.matmul %arg0, %arg0
// NOTHING-NEXT: prim.map exp
// NOTHING-NEXT: prim.map sin
// NOTHING-NEXT: prim.map tanh
// CHECK-NEXT: prim.map mul %arg1
// BLOCK-NEXT: prim.matmul %arg0, %arg0
// BLOCK-NEXT: prim.map exp
// CHECK-NEXT: prim.map cos
// CHECK-NEXT: prim.map mul
// CHECK-NEXT: prim.map mul
// CHECK-NEXT: return
func.func @forward(%x: !t, %g: !t {ingot.tangent = 0})
    -> (!t, !t {ingot.gradient = 0, ingot.name = "x"}) attributes {ingot.train} {
  %product = prim.matmul %x, %x : (!t, !t) -> !t loc("mm"("aten.mm"("block.linear"("m.py":1:0))))
  %exp = prim.map exp %product : (!t) -> !t loc("exp"("aten.exp"("block"("m.py":2:0))))
  %sin = prim.map sin %exp : (!t) -> !t loc("sin"("aten.sin"("block"("m.py":3:0))))
  %y = prim.map tanh %sin : (!t) -> !t
  %0 = prim.map mul %g, %y : (!t, !t) -> !t
  %cos = prim.map cos %exp : (!t) -> !t
  %1 = prim.map mul %0, %cos : (!t, !t) -> !t
  %2 = prim.map mul %1, %exp : (!t, !t) -> !t
  return %y, %2 : !t, !t
}
