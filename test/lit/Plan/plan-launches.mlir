// RUN: ingot-opt --partition --schedule --plan-launches --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s --implicit-check-not=func.func \
// RUN:   --implicit-check-not=plan.copy --implicit-check-not=plan.alloc
// Every copy and allocation is listed.

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!row = !prim.tensor<[8], f32>
!at = !prim.tensor<[8], i64>

prim.global @cache : !w {file = "cache", state}
prim.global @other : !w {file = "other", state}
prim.global @weight : !w {file = "weight"}

// CHECK-LABEL: plan.entry @the_last_kernel_stores_into_the_output
// CHECK: %[[X:.*]] = plan.input 0 "x" {{.*}} !prim.tensor<[8, "s0{1..64}"], f32>
// CHECK: %[[OUT:.*]] = plan.output 0
// CHECK: %[[TEMP:.*]] = plan.alloc <"32*s0{1..64}">
// CHECK: plan.launch {{.*}}(%[[X]], %[[TEMP]] : {{.*}} loc("cumsum")
// CHECK: plan.launch {{.*}}(%[[TEMP]], %[[OUT]] : {{.*}} loc("cummax")
func.func @the_last_kernel_stores_into_the_output(
    %x: !x {ingot.name = "x", ingot.order = array<i64: 1, 0>}) -> !x {
  %0 = prim.scan sum %x : (!x) -> !x loc("cumsum")
  %1 = prim.scan max %0 : (!x) -> !x loc("cummax")
  return %1 : !x
}

// CHECK-LABEL: plan.entry @outputs_share_no_memory
// CHECK: %[[X:.*]] = plan.input 0
// CHECK: %[[FIRST:.*]] = plan.output 0
// CHECK: %[[SECOND:.*]] = plan.output 1
// CHECK: %[[THIRD:.*]] = plan.output 2
// CHECK: plan.launch {{.*}}(%[[X]], %[[FIRST]] :
// CHECK: plan.copy {{.*}}%[[FIRST]] to %[[SECOND]]
// CHECK: plan.copy {{.*}}%[[X]] to %[[THIRD]]
func.func @outputs_share_no_memory(%x: !x) -> (!x, !x, !x) {
  %0 = prim.scan sum %x : (!x) -> !x
  return %0, %0, %x : !x, !x, !x
}

// CHECK-LABEL: plan.entry @a_cache_is_updated_in_place
// CHECK: %[[CACHE:.*]] = plan.global @cache
// CHECK: %[[FAULT:.*]] = plan.fault
// CHECK: plan.launch "scatter" {{.*}}(%[[CACHE]], {{.*}}, %[[FAULT]] :
// CHECK: plan.launch "scan" {{.*}}(%[[CACHE]],
func.func @a_cache_is_updated_in_place(%row: !row, %at: !at) -> !w {
  %old = prim.read @cache : !w
  %new = prim.scatter %row into %old <[0, "d0{<8}"]> at [0] = %at : (!w, !row, !at) -> !w
  %0 = prim.scan sum %new : (!w) -> !w
  prim.write %new to %old : !w
  return %0 : !w
}

// CHECK-LABEL: plan.entry @not_while_the_old_value_is_needed
// CHECK: %[[CACHE:.*]] = plan.global @cache
// CHECK: %[[NEW:.*]] = plan.alloc <256>
// CHECK: plan.copy {{.*}}%[[CACHE]] to %[[NEW]]
// CHECK: plan.launch "scatter" {{.*}}(%[[NEW]],
// CHECK: plan.gemm {{.*}} %[[CACHE]] <
// CHECK: plan.copy {{.*}}%[[NEW]] to %[[CACHE]]
func.func @not_while_the_old_value_is_needed(%row: !row) -> !w {
  %old = prim.read @cache : !w
  %new = prim.scatter %row into %old <[0, "d0{<8}"]> : (!w, !row) -> !w
  %0 = prim.matmul %old, %new : (!w, !w) -> !w
  prim.write %new to %old : !w
  return %0 : !w
}

// CHECK-LABEL: plan.entry @a_weight_is_never_updated
// CHECK: %[[OUT:.*]] = plan.output 0
// CHECK: %[[WEIGHT:.*]] = plan.global @weight
// CHECK: plan.copy {{.*}}%[[WEIGHT]] to %[[OUT]]
// CHECK: plan.launch "scatter" {{.*}}(%[[OUT]],
func.func @a_weight_is_never_updated(%row: !row) -> !w {
  %old = prim.read @weight : !w
  %new = prim.scatter %row into %old <[0, "d0{<8}"]> : (!w, !row) -> !w
  return %new : !w
}

// CHECK-LABEL: plan.entry @a_dead_input_takes_its_new_value_directly
// CHECK: %[[X:.*]] = plan.input 0
// CHECK: %[[Y:.*]] = plan.input 1 {{.*}}written
// CHECK: plan.launch {{.*}}(%[[X]], %[[Y]] :
func.func @a_dead_input_takes_its_new_value_directly(%x: !x, %y: !x) {
  %0 = prim.scan sum %x : (!x) -> !x
  prim.write %0 to %y : !x
  return
}

// CHECK-LABEL: plan.entry @a_kernel_does_not_overwrite_what_it_reads_elsewhere
// CHECK: %[[X:.*]] = plan.input 0
// CHECK: %[[NEW:.*]] = plan.alloc <256>
// CHECK: plan.launch {{.*}}(%[[X]], %[[NEW]] :
// CHECK: plan.copy {{.*}}%[[NEW]] to %[[X]]
func.func @a_kernel_does_not_overwrite_what_it_reads_elsewhere(%x: !w) {
  %0 = prim.view %x <["d1{<8}", "d0{<8}"]> : (!w) -> !w
  prim.write %0 to %x : !w
  return
}

// CHECK-LABEL: plan.entry @writes_happen_at_once
// CHECK-DAG: %[[CACHE:.*]] = plan.global @cache
// CHECK-DAG: %[[OTHER:.*]] = plan.global @other
// CHECK: %[[A:.*]] = plan.alloc
// CHECK: plan.copy {{.*}}%[[CACHE]] to %[[A]]
// CHECK: %[[B:.*]] = plan.alloc
// CHECK: plan.copy {{.*}}%[[OTHER]] to %[[B]]
// CHECK: plan.copy {{.*}}%[[A]] to %[[OTHER]]
// CHECK: plan.copy {{.*}}%[[B]] to %[[CACHE]]
func.func @writes_happen_at_once() {
  %cache = prim.read @cache : !w
  %other = prim.read @other : !w
  prim.write %cache to %other : !w
  prim.write %other to %cache : !w
  return
}
