// RUN: ingot-opt %s | ingot-opt | FileCheck %s
// The valid form of each operation that invalid.mlir breaks.

!x = !prim.tensor<["s0{1..64}", 64], f32>
!w = !prim.tensor<[64, 64], f32>
!p = !kernel.buffer<f32>

// CHECK-LABEL: @fusion
// CHECK: kernel.fusion gemm "gemm_neg" <[1, "s0{1..64}", 64]>(%arg0, %arg1) {spans = #prim.exprs<[0, 64]>}
func.func @fusion(%x: !x, %w: !w) -> !x {
  %result = kernel.fusion gemm "gemm_neg" <[1, "s0{1..64}", 64]>(%x, %w)
      {spans = #prim.exprs<[0, 64]>} : (!x, !w) -> !x {
  ^bb0(%a: !x, %b: !w):
    %0 = prim.matmul %a, %b : (!x, !w) -> !x
    %1 = prim.map neg %0 : (!x) -> !x
    kernel.yield %1 : !x
  }
  return %result : !x
}

// CHECK-LABEL: @calls
// CHECK: kernel.call reduction "new" @rows(%arg0) {updates = array<i64: -1>}
// CHECK: kernel.call scatter "in place" @rows(%arg0, %{{.*}}) {updates = array<i64: 1>}
func.func @calls(%x: !x) -> !x {
  %0 = kernel.call reduction "new" @rows(%x) {updates = array<i64: -1>} : (!x) -> !x
  %1 = kernel.call scatter "in place" @rows(%x, %0) {updates = array<i64: 1>} : (!x, !x) -> !x
  return %1 : !x
}

// CHECK-LABEL: kernel.func @rows symbols <["s0{1..64}"]> constants [0]
// CHECK: kernel.parallel <"s0{1..64}"> team 2 work <64>
// CHECK: %[[AT:.*]] = kernel.index <"{{.*}}"> where <["i{<s0{1..64}}"]>
// CHECK: kernel.load %arg0[%[[AT]]] : <f32> -> vector<4xf32>
// CHECK: kernel.exchange %{{.*}} across 1 : f32
// CHECK: kernel.store %{{.*}}, %arg1[%[[AT]]] : f32 -> <f32>
kernel.func @rows symbols <["s0{1..64}"]> constants [0] {
^bb0(%in: !p, %out: !p):
  kernel.parallel <"s0{1..64}"> team 2 work <64> {
  ^bb0(%task: i64, %member: i64):
    %at = kernel.index <"4*i{<s0{1..64}} + 4*s0{1..64}"> where <["i{<s0{1..64}}"]> = (%task)
    %0 = kernel.load %in[%at] : <f32> -> vector<4xf32>
    %1 = vector.extract %0[0] : f32 from vector<4xf32>
    %2 = kernel.exchange %1 across 1 : f32
    kernel.store %2, %out[%at] : f32 -> <f32>
    kernel.yield
  }
}
