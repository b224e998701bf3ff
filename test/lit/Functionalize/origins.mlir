// RUN: ingot-opt %s --functionalize --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// A view is taken when it is read, yet keeps its own origin.
// CHECK: prim.view {{.*}} loc("unsqueeze"
// CHECK-NEXT: "neg.default"{{.*}} loc("neg"
func.func @f(%x: !aten.tensor<[2], f32>) -> !aten.tensor<[1, 2], f32> {
  %0 = aten.call "unsqueeze.default"(%x, 0) : (!aten.tensor<[2], f32>) -> !aten.tensor<[1, 2], f32>
      loc("unsqueeze"("aten.unsqueeze.default"("block"("model.py":3:0))))
  %1 = aten.call "neg.default"(%0) : (!aten.tensor<[1, 2], f32>) -> !aten.tensor<[1, 2], f32>
      loc("neg"("aten.neg.default"("block"("model.py":4:0))))
  return %1 : !aten.tensor<[1, 2], f32>
}
