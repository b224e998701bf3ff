// RUN: ingot-opt %s | ingot-opt | FileCheck %s

!t = !aten.tensor<[2, 3], f32>
!scalar = !aten.tensor<[], f64>
!index = !aten.tensor<[2], i64>

// CHECK-LABEL: @types
// CHECK-SAME: !aten.tensor<["s0{1..8}", 3], bf16>
// CHECK-SAME: !aten.tensor<[3, 2], f32, strides [1, 6], offset 2>
func.func @types(%a: !aten.tensor<["s0{1..8}", 3], bf16, strides [3, 1], offset 0>,
                 %b: !aten.tensor<[3, 2], f32, strides [1, 6], offset 2>) {
  return
}

// CHECK-LABEL: @arguments
func.func @arguments(%x: !t, %s: !scalar, %i: !index) {
  // CHECK: aten.call "add.Tensor"(%arg0, 2, 1)
  %0 = aten.call "add.Tensor"(%x, 2) : (!t) -> !t
  // CHECK: aten.call "mul_.Tensor"(%arg0, scalar %arg1)
  %1 = aten.call "mul_.Tensor"(%x, scalar %s) : (!t, !scalar) -> !t
  // CHECK: aten.call "clamp.default"(%arg0, 0xFFF0000000000000 : f64, none)
  %2 = aten.call "clamp.default"(%x, 0xFFF0000000000000 : f64) : (!t) -> !t
  // CHECK: aten.call "index.Tensor"(%arg0, [none, %arg2])
  %3 = aten.call "index.Tensor"(%x, [none, %i]) : (!t, !index) -> !aten.tensor<[2, 2], f32>
  // CHECK: aten.call "sum.dim_IntList"(%arg0, [], true, f64)
  %4 = aten.call "sum.dim_IntList"(%x, [], true, f64) : (!t) -> !aten.tensor<[1, 1], f64>
  return
}
