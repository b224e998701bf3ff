// RUN: ingot-opt --merge-products --split-input-file --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{1..512}", 64], f32>
!w = !prim.tensor<[64, 64], f32>
!bias = !prim.tensor<[64], f32>

prim.global @q : !w {file = "q"}
prim.global @k : !w {file = "k"}
prim.global @bias : !bias {file = "bias"}
prim.global @state : !w {file = "state", state}

// CHECK-LABEL: @siblings_become_slices_of_one_product
// CHECK: %[[BOTH:.*]] = prim.concat {{.*}} along 0
// CHECK-NEXT: %[[SUMS:.*]] = prim.matmul %arg0, %[[BOTH]] {{.*}} loc(fused["q", "k"])
// CHECK-NEXT: %[[Q:.*]] = prim.view %[[SUMS]] <["d0{<s0{1..512}}", "d1{<64}"]>
// CHECK-NEXT: %[[K:.*]] = prim.view %[[SUMS]] <["d0{<s0{1..512}}", "d1{<64} + 64"]>
// CHECK-NEXT: return %[[Q]], %[[K]]
func.func @siblings_become_slices_of_one_product(%x: !x) -> (!x, !x) {
  %q = prim.read @q : !w
  %0 = prim.matmul %x, %q : (!x, !w) -> !x loc("q")
  %k = prim.read @k : !w
  %1 = prim.matmul %x, %k : (!x, !w) -> !x loc("k")
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @biases_join_too
// CHECK: %[[SUMS:.*]] = prim.matmul
// CHECK: prim.map add %[[SUMS]], {{.*}} -> !prim.tensor<["s0{1..512}", 128], f32>
// CHECK-NOT: prim.map add
func.func @biases_join_too(%x: !x) -> (!x, !x) {
  %q = prim.read @q : !w
  %k = prim.read @k : !w
  %bias = prim.read @bias : !bias
  %rows = prim.view %bias <["d1{<64}"]> : (!bias) -> !x
  %0 = prim.matmul %x, %q : (!x, !w) -> !x
  %1 = prim.map add %0, %rows : (!x, !x) -> !x
  %2 = prim.matmul %x, %k : (!x, !w) -> !x
  %3 = prim.map add %2, %rows : (!x, !x) -> !x
  return %1, %3 : !x, !x
}

// Joining these would copy them on every call.
// CHECK-LABEL: @state_and_inputs_are_not_weights
// CHECK-NOT: prim.concat
// CHECK-COUNT-3: prim.matmul
func.func @state_and_inputs_are_not_weights(%x: !x, %given: !w) -> (!x, !x, !x) {
  %q = prim.read @q : !w
  %state = prim.read @state : !w
  %0 = prim.matmul %x, %q : (!x, !w) -> !x
  %1 = prim.matmul %x, %state : (!x, !w) -> !x
  %2 = prim.matmul %x, %given : (!x, !w) -> !x
  return %0, %1, %2 : !x, !x, !x
}

// -----

!x = !prim.tensor<["s0{1..512}", 64], bf16>
!w = !prim.tensor<[128, 64], bf16>
!y = !prim.tensor<["s0{1..512}", 128], f32>

module attributes {ingot.target = "sm_90a"} {
  prim.global @gate : !w {file = "gate"}
  prim.global @up : !w {file = "up"}

  // CHECK-LABEL: @a_gates_halves_lie_32_columns_apart
  // CHECK: %[[BOTH:.*]] = prim.concat
  // CHECK-NEXT: %[[MIXED:.*]] = prim.view %[[BOTH]]
  // CHECK-NEXT: %[[SUMS:.*]] = prim.matmul %arg0, %[[MIXED]]
  // CHECK-NEXT: %[[GATE:.*]] = prim.view %[[SUMS]] <["d0{<s0{1..512}}", "[[COLUMN:[^"]*]]"]>
  // CHECK-NEXT: %[[UP:.*]] = prim.view %[[SUMS]] <["d0{<s0{1..512}}", "[[COLUMN]] + 32"]>
  // CHECK-NEXT: %[[OPEN:.*]] = prim.map tanh %[[GATE]]
  // CHECK-NEXT: prim.map mul %[[OPEN]], %[[UP]]
  func.func @a_gates_halves_lie_32_columns_apart(%x: !x) -> !y {
    %gate = prim.read @gate : !w
    %up = prim.read @up : !w
    %0 = prim.matmul %x, %gate : (!x, !w) -> !y
    %1 = prim.matmul %x, %up : (!x, !w) -> !y
    %2 = prim.map tanh %0 : (!y) -> !y
    %3 = prim.map mul %2, %1 : (!y, !y) -> !y
    return %3 : !y
  }

  // CHECK-LABEL: @halves_that_never_meet_stay_in_order
  // CHECK: %[[BOTH:.*]] = prim.concat
  // CHECK-NEXT: prim.matmul %arg0, %[[BOTH]]
  func.func @halves_that_never_meet_stay_in_order(%x: !x) -> (!y, !y) {
    %gate = prim.read @gate : !w
    %up = prim.read @up : !w
    %0 = prim.matmul %x, %gate : (!x, !w) -> !y
    %1 = prim.matmul %x, %up : (!x, !w) -> !y
    return %0, %1 : !y, !y
  }
}
