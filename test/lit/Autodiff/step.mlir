// RUN: ingot-opt --add-optimizer="optimizer=adamw" --simplify --partition --update-in-place \
// RUN:   --schedule --plan-launches --pack-saved %s | FileCheck %s --implicit-check-not=plan.copy

!w = !prim.tensor<[10, 10], bf16>

// CHECK: prim.global @optimizer.step : !prim.tensor<[], i64>
// CHECK: prim.global @optimizer.master.w : !prim.tensor<[10, 10], f32>
module attributes {ingot.saved = 2} {
  prim.global @w : !w {file = "w", ingot.trainable, state, tensors = [
    {name = "w", sizes = array<i64: 10, 10>, strides = array<i64: 10, 1>, offset = 0, requires_grad}]}

  // Saved values are stored and loaded in one tensor, 256 bytes apart.
  // CHECK-LABEL: plan.entry @forward
  // CHECK: %[[SAVED:.*]] = plan.output 0 "saved" : !prim.tensor<[512], ui8>
  // CHECK: %[[FIRST:.*]] = plan.offset %[[SAVED]] by <0>
  // CHECK: %[[SECOND:.*]] = plan.offset %[[SAVED]] by <256>
  // CHECK: plan.launch {{.*}}%[[FIRST]], %[[SECOND]]
  func.func @forward(%x: !w) -> (!w, !w) {
    %0 = prim.map exp %x : (!w) -> !w
    %1 = prim.map sin %0 : (!w) -> !w
    return %0, %1 : !w, !w
  }

  // CHECK-LABEL: plan.entry @backward
  // CHECK: %[[SAVED:.*]] = plan.input 0 "saved" : !prim.tensor<[512], ui8>
  // CHECK: %[[FIRST:.*]] = plan.offset %[[SAVED]] by <0>
  // CHECK: %[[SECOND:.*]] = plan.offset %[[SAVED]] by <256>
  // CHECK: plan.launch {{.*}}%[[FIRST]], %[[SECOND]]
  func.func @backward(%a: !w, %b: !w) -> (!w {ingot.gradient = @w, ingot.name = "w"}) {
    %0 = prim.map mul %a, %b : (!w, !w) -> !w
    return %0 : !w
  }

  // One launch updates the moments, the master copy and the weight, where they lie.
  // CHECK-LABEL: plan.entry @step
  // CHECK: plan.global @optimizer.exp_avg.w
  // CHECK-DAG: plan.global @optimizer.exp_avg_sq.w
  // CHECK-DAG: plan.global @optimizer.master.w
  // CHECK-DAG: plan.global @w
  // CHECK: plan.launch
  // CHECK-NOT: plan.launch
}
