// RUN: ingot-opt %s --functionalize --split-input-file --verify-diagnostics

!t = !aten.tensor<[2], f32>
func.func @past_the_storage(%x: !t) {
  // expected-error @+1 {{needs to stay within the tensor whose storage it reads}}
  %0 = aten.call "as_strided.default"(%x, [2], [1], 1) : (!t) -> !aten.tensor<[2], f32, offset 1>
  return
}

// -----

!gaps = !aten.tensor<[2], f32, strides [2]>
func.func @between_elements(%x: !gaps) {
  // expected-error @+1 {{with gaps or overlaps in its storage}}
  %0 = aten.call "as_strided.default"(%x, [2], [1]) : (!gaps) -> !aten.tensor<[2], f32>
  return
}

// -----

!t = !aten.tensor<[2], f32>
func.func @undeclared_view(%x: !t) {
  // expected-error @+1 {{may return a view of its argument}}
  %0 = aten.call "einsum.default"("i->i", [%x]) : (!t) -> !t
  %1 = aten.call "neg_.default"(%x) : (!t) -> !t
  return
}

// -----

!t = !aten.tensor<[2], f32>
func.func @bad_axis(%x: !t) {
  // expected-error @+1 {{needs an axis within the tensor's rank}}
  %0 = aten.call "slice.Tensor"(%x, 3) : (!t) -> !t
  return
}
