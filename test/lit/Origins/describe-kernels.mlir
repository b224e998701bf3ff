// RUN: ingot-opt %s --record-nodes | FileCheck %s --check-prefix=GRAPH
// RUN: ingot-opt %s --record-nodes --functionalize --decompose --simplify --partition --describe-kernels \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// The two transposes cancel, and leave no operation to carry their origins.
// GRAPH: ingot.nodes = {f = [
// GRAPH-SAME: "x", "float32[2, 3]"
// GRAPH-SAME: "t", "float32[3, 2]", "x", array<i64: 0>
// GRAPH-SAME: "t_1", "float32[2, 3]", "t", array<i64: 1>
// GRAPH-SAME: "output_0", "", "", array<i64: 3>

// CHECK: kernel.fusion pointwise "pointwise_neg"
// CHECK: } loc(fused<[0, "pointwise_neg_{{[0-9a-f]+}}", "head", "0", "48",
// CHECK-SAME: ["t"("aten.t.default"("")), "t_1"("aten.t.default"("")), "neg"("aten.neg.default"("head"))]
!wide = !aten.tensor<[2, 3], f32>
!turned = !aten.tensor<[3, 2], f32, strides [1, 3], offset 0>
func.func @f(%x: !wide {ingot.name = "x"}) -> !wide {
  %0 = aten.call "t.default"(%x) : (!wide) -> !turned loc("t"("aten.t.default"("")))
  %1 = aten.call "t.default"(%0) : (!turned) -> !wide loc("t_1"("aten.t.default"("")))
  %2 = aten.call "neg.default"(%1) : (!wide) -> !wide loc("neg"("aten.neg.default"("head")))
  return %2 : !wide
}
