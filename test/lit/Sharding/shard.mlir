// RUN: ingot-opt %s --shard | FileCheck %s

module attributes {ingot.mesh = [{name = "tp", size = 2}]} {
  // Five columns pad to six. The weight's padding is zero, and the input's is hidden.
  // CHECK: prim.global @uneven : !prim.tensor<[2, 3], f32>
  prim.global @uneven : !prim.tensor<[2, 5], f32> {ingot.placement = ["Shard(1)"]}
  // Three heads of four are cut after the second, and the state that they go to follows.
  // CHECK: prim.global @heads : !prim.tensor<[8], f32>
  // CHECK: prim.global @cache : !prim.tensor<[2, 4], f32>
  prim.global @heads : !prim.tensor<[12], f32> {ingot.placement = ["Blocks(0)"]}
  prim.global @cache : !prim.tensor<[3, 4], f32> {state}

  // CHECK-LABEL: @sum
  // CHECK:      %[[W:.*]] = prim.read @uneven
  // CHECK:      prim.view %arg0 {{.*}}rank_tp
  // CHECK:      %[[X:.*]] = prim.map select
  // CHECK-NEXT: %[[TERM:.*]] = prim.matmul %[[X]], %[[W]]
  // CHECK-NEXT: prim.extern "all_reduce" {{.*}}(%[[TERM]]) {{.*}}"Partial to Replicate, for a result"
  func.func @sum(%x: !prim.tensor<[4, 5], f32>) -> !prim.tensor<[4, 2], f32> {
    %w = prim.read @uneven : !prim.tensor<[2, 5], f32>
    %y = prim.matmul %x, %w : (!prim.tensor<[4, 5], f32>, !prim.tensor<[2, 5], f32>) -> !prim.tensor<[4, 2], f32>
    return %y : !prim.tensor<[4, 2], f32>
  }

  // CHECK-LABEL: @store
  // CHECK-NOT:   prim.extern
  // CHECK:       prim.write
  func.func @store() {
    %flat = prim.read @heads : !prim.tensor<[12], f32>
    %old = prim.read @cache : !prim.tensor<[3, 4], f32>
    %new = prim.view %flat <["4*d0{<3} + d1{<4}"]> : (!prim.tensor<[12], f32>) -> !prim.tensor<[3, 4], f32>
    prim.write %new to %old : !prim.tensor<[3, 4], f32>
    return
  }

  // The smaller operand moves, by an exchange rather than a gather.
  // CHECK-LABEL: @cheapest
  // CHECK:       prim.extern "all_to_all" {{.*}} -> !prim.tensor<[2, 2, 2], i1>
  // CHECK-NOT:   prim.extern
  func.func @cheapest(
      %c: !prim.tensor<[4, 4], i1> {ingot.local, ingot.placement = ["Shard(1)"]},
      %x: !prim.tensor<[4, 4], f32> {ingot.local, ingot.placement = ["Shard(0)"]})
      -> (!prim.tensor<[4, 4], f32> {ingot.local, ingot.placement = ["Shard(0)"]}) {
    %y = prim.map select %c, %x, %x : (!prim.tensor<[4, 4], i1>, !prim.tensor<[4, 4], f32>, !prim.tensor<[4, 4], f32>) -> !prim.tensor<[4, 4], f32>
    return %y : !prim.tensor<[4, 4], f32>
  }
}
