// RUN: ingot-opt --split-input-file --verify-diagnostics %s

!x = !prim.tensor<[4, 4], f32>
func.func @yields_too_much(%x: !x) {
  // expected-error @below {{has a body that does not match its type}}
  %result = kernel.fusion pointwise "k" <[16]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    kernel.yield %a, %a : !x, !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @product_in_a_loop(%x: !x) {
  %result = kernel.fusion pointwise "k" <[16]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    // expected-error @below {{cannot run in a pointwise kernel}}
    %0 = prim.matmul %a, %a : (!x, !x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @scan_in_a_reduction(%x: !x) {
  %result = kernel.fusion reduction "k" <[4, 4]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    // expected-error @below {{cannot run in a reduction kernel}}
    %0 = prim.scan sum %a : (!x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @composite(%x: !x) {
  %result = kernel.fusion reduction "k" <[4, 4]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    // expected-error @below {{cannot run in a reduction kernel}}
    %0 = prim.softmax %a : (!x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @no_product(%x: !x) {
  // expected-error @below {{expected one main operation, got 0}}
  %result = kernel.fusion gemm "k" <[1, 4, 4]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    %0 = prim.map neg %a : (!x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @two_products(%x: !x) {
  // expected-error @below {{expected one main operation, got 2}}
  %result = kernel.fusion gemm "k" <[1, 4, 4]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    %0 = prim.matmul %a, %a : (!x, !x) -> !x
    %1 = prim.matmul %a, %a : (!x, !x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @flat_domain(%x: !x) {
  // expected-error @below {{expected a domain of rank 3}}
  %result = kernel.fusion gemm "k" <[16]>(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    %0 = prim.matmul %a, %a : (!x, !x) -> !x
    kernel.yield %0 : !x
  }
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
func.func @unknown_kernel(%x: !x) {
  // expected-error @below {{names no kernel}}
  %0 = kernel.call scatter "k" @missing(%x) {updates = array<i64: 0>} : (!x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
kernel.func @k symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    kernel.yield
  }
}
func.func @new_result(%x: !x) {
  // expected-error @below {{expected 1 buffers, got 2}}
  %0 = kernel.call scatter "k" @k(%x) {updates = array<i64: -1>} : (!x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
kernel.func @k symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    kernel.yield
  }
}
func.func @fault_word(%x: !x) {
  // expected-error @below {{expected 1 buffers, got 2}}
  %0 = kernel.call scatter "k" @k(%x) {updates = array<i64: 0>, faults} : (!x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 4], f32>
kernel.func @k symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    kernel.yield
  }
}
func.func @updates_no_input(%x: !x) {
  // expected-error @below {{expected -1 or an input in `updates` for each result}}
  %0 = kernel.call scatter "k" @k(%x) {updates = array<i64: 1>} : (!x) -> !x
  return
}

// -----

// expected-error @below {{expected one main loop}}
kernel.func @no_loop symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
}

// -----

// expected-error @below {{takes only buffers}}
kernel.func @scalar_argument symbols <[]> constants [] {
^bb0(%p: f32):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    kernel.yield
  }
}

// -----

kernel.func @missing_operand symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    // expected-error @below {{expected one operand for each variable}}
    %0 = kernel.index <"i{<4}"> where <["i{<4}"]> = ()
    kernel.yield
  }
}

// -----

kernel.func @unbound_variable symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    // expected-error @below {{has no value for j}}
    %0 = kernel.index <"j{<4}"> where <["i{<4}"]> = (%task)
    kernel.yield
  }
}

// -----

kernel.func @symbol_not_passed symbols <["s0{1..64}"]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    // expected-error @below {{has no value for s1}}
    %0 = kernel.index <"s1{1..64}"> where <[]> = ()
    kernel.yield
  }
}

// -----

kernel.func @load_converts symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    // expected-error @below {{expected elements of 'f32', got 'vector<8xbf16>'}}
    %0 = kernel.load %p[%task] : <f32> -> vector<8xbf16>
    kernel.yield
  }
}

// -----

kernel.func @store_converts symbols <[]> constants [] {
^bb0(%p: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <1> {
  ^bb0(%task: i64, %member: i64):
    // expected-error @below {{expected elements of 'f32', got 'i64'}}
    kernel.store %task, %p[%task] : i64 -> <f32>
    kernel.yield
  }
}
