// RUN: ingot-opt --mark-detached --split-input-file --verify-diagnostics %s | FileCheck %s

!t = !aten.tensor<[3], f32>

// A detached view is read as it is at each use, so it sees the write between them.
// CHECK-LABEL: @forward
// CHECK-NEXT: %[[X:.*]] = aten.call "exp.default"(%arg0)
// CHECK-NEXT: %[[VIEW:.*]] = aten.call "detach.default"(%[[X]])
// CHECK-NEXT: aten.call "neg_.default"(%[[X]])
// CHECK-NEXT: %[[HELD:.*]] = aten.call "detach_copy.default"(%[[VIEW]])
// CHECK-NEXT: %[[Y:.*]] = aten.call "mul.Tensor"(%[[HELD]], %arg0)
// CHECK-NEXT: %[[HELD:.*]] = aten.call "detach_copy.default"(%[[Y]])
// CHECK-NEXT: aten.call "mul.Tensor"(%[[HELD]], %arg1)
func.func @forward(%x: !t {ingot.requires_grad}, %plain: !t) -> !t attributes {ingot.train} {
  %0 = aten.call "exp.default"(%x) : (!t) -> !t
  %view = aten.call "detach.default"(%0) : (!t) -> !t
  %1 = aten.call "neg_.default"(%0) : (!t) -> !t
  %2 = aten.call "mul.Tensor"(%view, %x) : (!t, !t) -> !t
  %3 = aten.call "mul.Tensor"(%2, %plain) {ingot.no_grad} : (!t, !t) -> !t
  return %3 : !t
}

// -----

!t = !aten.tensor<[3], f32>

func.func @forward(%x: !t {ingot.requires_grad}, %y: !t) -> !t attributes {ingot.train} {
  %view = aten.call "detach.default"(%y) : (!t) -> !t
  // expected-error @+1 {{aten.add_.Tensor gives a gradient to a detached view of another tensor}}
  %0 = aten.call "add_.Tensor"(%view, %x) : (!t, !t) -> !t
  return %0 : !t
}
