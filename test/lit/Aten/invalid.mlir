// RUN: ingot-opt %s --split-input-file --verify-diagnostics

func.func @unknown(%x: !aten.tensor<[2], f32>) {
  // expected-error @+1 {{names 'frobnicate.default', which is not an operator to call}}
  aten.call "frobnicate.default"(%x) : (!aten.tensor<[2], f32>) -> ()
  return
}

// -----

func.func @missing(%x: !aten.tensor<[2], f32>) {
  // expected-error @+1 {{expected 3 arguments for add.Tensor, got 1}}
  %0 = aten.call "add.Tensor"(%x) : (!aten.tensor<[2], f32>) -> !aten.tensor<[2], f32>
  return
}

// -----

func.func @symbolic_axis(%x: !aten.tensor<[2], f32>) {
  // expected-error @+1 {{as 'dim' of unsqueeze.default}}
  %0 = aten.call "unsqueeze.default"(%x, #prim.expr<"s0{0..1}">)
      : (!aten.tensor<[2], f32>) -> !aten.tensor<[1, 2], f32>
  return
}

// -----

func.func @results(%x: !aten.tensor<[2], f32>) {
  // expected-error @+1 {{expected 2 results of max.dim, got 1}}
  %0 = aten.call "max.dim"(%x, 0) : (!aten.tensor<[2], f32>) -> !aten.tensor<[], f32>
  return
}

// -----

func.func @write_to_a_value(%x: !prim.tensor<[2], f32>) {
  // expected-error @+1 {{calls relu_.default on values, but it is not functional}}
  %0 = aten.call "relu_.default"(%x) : (!prim.tensor<[2], f32>) -> !prim.tensor<[2], f32>
  return
}

// -----

func.func @mixed(%x: !prim.tensor<[2], f32>) {
  // expected-error @+1 {{mixes references and values}}
  %0 = aten.call "relu.default"(%x) : (!prim.tensor<[2], f32>) -> !aten.tensor<[2], f32>
  return
}

// -----

// expected-error @+1 {{expected 2 strides, got 1}}
func.func private @strides(!aten.tensor<[2, 3], f32, strides [1]>)
