// RUN: ingot-opt --split-input-file --verify-diagnostics --plan-launches --plan-memory %s | FileCheck %s

!word = !prim.tensor<[], i64>
!rows = !prim.tensor<["s0"], f32>
!some = !prim.tensor<["u0"], f32>

// A guard waits for its symbols, and bounds them.
// CHECK-LABEL: plan.entry @size {
// CHECK: plan.fetch %{{.*}} as <"u0"> bound {{.*}}"2*s0"
// CHECK-NEXT: plan.check {{.*}} "at most twice"
// CHECK: plan.deliver %{{.*}} as 0
func.func @size(%x: !rows, %n: !word) -> !some attributes {ingot.guards = [
    {holds = #prim.expr<"min(max(2*s0 - u0 + 1, 0), 1)">, text = "at most twice"}]} {
  prim.size %n as <"u0"> : !word
  %0 = prim.empty : !some
  return %0 : !some
}

// -----

!word = !prim.tensor<[], i64>

// CHECK-LABEL: plan.entry @branch
// CHECK: plan.jump 0 unless_set
// CHECK: plan.assign <"u0"> = <2>
// CHECK: plan.jump 1
// CHECK-NEXT: plan.label 0
// CHECK: plan.assign <"u0"> = <5>
// CHECK: plan.label 1
// CHECK-NOT: func.func
func.func @branch(%c: !word) -> !prim.tensor<["u0"], f32> {
  %0 = prim.if then @two else @five(%c) : (!word) -> !prim.tensor<["u0"], f32>
  return %0 : !prim.tensor<["u0"], f32>
}
func.func private @two() -> !prim.tensor<[2], f32> {
  %0 = prim.empty : !prim.tensor<[2], f32>
  return %0 : !prim.tensor<[2], f32>
}
func.func private @five() -> !prim.tensor<[5], f32> {
  %0 = prim.empty : !prim.tensor<[5], f32>
  return %0 : !prim.tensor<[5], f32>
}

// -----

// What the loop reads stays apart from what it later writes.
// CHECK-LABEL: plan.entry @loop
// CHECK-DAG: plan.slice 0 to 256
// CHECK-DAG: plan.slice 256 to 512
plan.entry @loop {
  %x = plan.input 0 "x" : !prim.tensor<[1], i64>
  %kept = plan.alloc <8>
  %later = plan.alloc <8>
  plan.copy %x to %kept bytes <8>
  plan.label 0
  plan.jump 1 unless_set %kept
  plan.copy %x to %later bytes <8>
  plan.jump 0
  plan.label 1
}

// -----

plan.entry @too_early {
  %x = plan.input 0 "x" : !prim.tensor<[1], i64>
  %y = plan.alloc <"u0">
  // expected-error @+1 {{needs u0 before it has a value}}
  plan.copy %x to %y bytes <"u0">
  plan.fetch %x as <"u0">
}
