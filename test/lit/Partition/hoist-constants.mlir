// RUN: ingot-opt --partition --hoist-constants --split-input-file --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>

// Two entry points fold a chain of two kernels alike, and only its end is kept.
// CHECK: prim.global @w
// CHECK-NEXT: prim.global @[[FOLDED:[a-z0-9]+]] : !prim.tensor<[8, 8], f32> loc({{.*}}"cumsum"
// CHECK-NEXT: func.func @first
// CHECK-NEXT: %[[W:.*]] = prim.read @[[FOLDED]]
// CHECK-NEXT: kernel.fusion gemm {{.*}}(%arg0, %[[W]])
// CHECK: func.func @second
// CHECK-NEXT: %[[W:.*]] = prim.read @[[FOLDED]]
// CHECK-NEXT: return %[[W]]
// CHECK: module @constants {
// CHECK-NEXT: func.func @prepare(%arg0: {{.*}} {ingot.global = "w"}{{.*}}) -> ({{.*}} {ingot.global = "[[FOLDED]]"})
// CHECK-NEXT: kernel.fusion gemm
// CHECK: kernel.fusion scan
// CHECK-NOT: kernel.fusion
// CHECK: return
module attributes {ingot.target = "sm_90a"} {
  prim.global @w : !w {file = "w"}
  func.func @first(%x: !x) -> !x {
    %w = prim.read @w : !w
    %0 = prim.matmul %w, %w : (!w, !w) -> !w
    %1 = prim.scan sum %0 : (!w) -> !w loc("cumsum")
    %2 = prim.matmul %x, %1 : (!x, !w) -> !x
    return %2 : !x
  }
  func.func @second() -> !w {
    %w = prim.read @w : !w
    %0 = prim.matmul %w, %w : (!w, !w) -> !w
    %1 = prim.scan sum %0 : (!w) -> !w
    return %1 : !w
  }
}

// -----

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!at = !prim.tensor<[8, 8], i64>
!huge = !prim.tensor<[1048576, 8, 8], f32>

prim.global @w : !w {file = "w"}
prim.global @at : !at {file = "at"}
prim.global @state : !w {file = "state", state}

// CHECK-LABEL: @state_stays
// CHECK: kernel.fusion
func.func @state_stays() -> !w {
  %state = prim.read @state : !w
  %0 = prim.map exp %state : (!w) -> !w
  return %0 : !w
}

// CHECK-LABEL: @a_much_larger_result_stays
// CHECK: kernel.fusion
func.func @a_much_larger_result_stays() -> !huge {
  %w = prim.read @w : !w
  %0 = prim.view %w <["d1{<8}", "d2{<8}"]> : (!w) -> !huge
  return %0 : !huge
}

// CHECK-LABEL: @what_depends_on_a_size_stays
// CHECK: kernel.fusion
func.func @what_depends_on_a_size_stays(%x: !x) -> !at {
  %0 = prim.iota <"s0{1..64}"> : !at
  return %0 : !at
}

// CHECK-LABEL: @what_may_fault_stays
// CHECK: kernel.fusion
// CHECK-NOT: @prepare
func.func @what_may_fault_stays() -> !w {
  %w = prim.read @w : !w
  %at = prim.read @at : !at
  %0 = prim.gather %w <[0, "d1{<8}"]> at [0] = %at : (!w, !at) -> !w
  return %0 : !w
}
