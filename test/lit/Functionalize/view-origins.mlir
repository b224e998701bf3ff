// RUN: ingot-opt %s --print-view-origins -o /dev/null | FileCheck %s

!t = !aten.tensor<[2, 3], f32>
!transposed = !aten.tensor<[3, 2], f32, strides [1, 3]>
!row = !aten.tensor<[3], f32, offset 3>
!flat = !aten.tensor<[6], f32>

// CHECK-LABEL: @chain
// CHECK-NEXT: %arg0: storage, written
// CHECK-NEXT: %arg1: storage{{$}}
// CHECK-NEXT: %0: view of %arg0 in %arg0
// CHECK-NEXT: %1: view of %0 in %arg0
// CHECK-NEXT: %2: view of %1 in %arg0
// CHECK-NEXT: %3: storage{{$}}
func.func @chain(%x: !t, %y: !row) {
  %0 = aten.call "t.default"(%x) : (!t) -> !transposed
  %1 = aten.call "select.int"(%0, 1, 1) : (!transposed) -> !row
  %2 = aten.call "add_.Tensor"(%1, %y) : (!row, !row) -> !row
  %3 = aten.call "add.Tensor"(%2, %y) : (!row, !row) -> !aten.tensor<[3], f32>
  return
}

// The schemas mark all but the last of these as views; strides and dtypes decide.
// CHECK-LABEL: @conditional
// CHECK: %0: view of %arg0
// CHECK-NEXT: %1: storage
// CHECK-NEXT: %2: view of %arg0
// CHECK-NEXT: %3: storage
// CHECK-NEXT: %4: view of %arg1
// CHECK-NEXT: %5: storage
// CHECK-NEXT: %6: storage
// CHECK-NEXT: %7: view of %arg0
func.func @conditional(%x: !t, %y: !transposed) {
  %0 = aten.call "reshape.default"(%x, [6]) : (!t) -> !flat
  %1 = aten.call "reshape.default"(%y, [6]) : (!transposed) -> !flat
  %2 = aten.call "contiguous.default"(%x) : (!t) -> !t
  %3 = aten.call "contiguous.default"(%y) : (!transposed) -> !aten.tensor<[3, 2], f32>
  %4 = aten.call "to.dtype"(%y, f32) : (!transposed) -> !transposed
  %5 = aten.call "to.dtype"(%x, f32, false, true) : (!t) -> !t
  %6 = aten.call "to.dtype"(%x, f16) : (!t) -> !aten.tensor<[2, 3], f16>
  %7 = aten.call "dropout.default"(%x, 0.5, false) : (!t) -> !t
  return
}

// CHECK-LABEL: @running_statistics
// CHECK: %arg1: storage, written
// CHECK-NEXT: %arg2: storage{{$}}
func.func @running_statistics(%x: !t, %trained: !row, %frozen: !row) {
  %0 = aten.call "batch_norm.default"(%x, none, none, %trained, %trained, true, 0.1, 0.1, false)
      : (!t, !row, !row) -> !t
  %1 = aten.call "batch_norm.default"(%x, none, none, %frozen, %frozen, false, 0.1, 0.1, false)
      : (!t, !row, !row) -> !t
  return
}
