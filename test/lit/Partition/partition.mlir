// RUN: ingot-opt --expand-composites --partition --split-input-file --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s --implicit-check-not=kernel.fusion
// Every kernel that a function gets is listed.

!x = !prim.tensor<["s0{16..512}", 128], f32>
!flat = !prim.tensor<["128*s0{16..512}"], f32>
!w = !prim.tensor<[128, 128], f32>
!half = !prim.tensor<["s0{16..512}", 64], f32>
!bias = !prim.tensor<[128], f32>
!b = !prim.tensor<["s0{16..512}", 128], i1>
!i = !prim.tensor<["s0{16..512}", 128], i64>

prim.global @w : !w {file = "w"}

// CHECK-LABEL: @an_epilogue_has_all_its_origins
// CHECK: kernel.fusion gemm "gemm_bias_relu" <[1, "s0{16..512}", 128]>
// CHECK: kernel.yield
// CHECK-NEXT: } loc(fused[{{.*}}"linear"{{.*}}"relu"
func.func @an_epilogue_has_all_its_origins(%x: !x, %w: !w, %bias: !bias) -> !x {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x loc("linear"("aten.linear.default"("fc")))
  %1 = prim.view %bias <["d1{<128}"]> : (!bias) -> !x loc("linear"("aten.linear.default"("fc")))
  %2 = prim.map add %0, %1 : (!x, !x) -> !x loc("linear"("aten.linear.default"("fc")))
  %zero = prim.constant(0.0) : !x
  %3 = prim.map max %2, %zero : (!x, !x) -> !x loc("relu"("aten.relu.default"("act")))
  return %3 : !x
}

// CHECK-LABEL: @a_softmax_is_one_kernel
// CHECK: kernel.fusion reduction "{{.*}}" <["s0{16..512}", 128]>(%arg0)
func.func @a_softmax_is_one_kernel(%x: !x) -> !x {
  %0 = prim.map neg %x : (!x) -> !x
  %1 = prim.softmax %0 : (!x) -> !x
  return %1 : !x
}

// CHECK-LABEL: @only_reshapes_and_writes_stay_outside
// CHECK-NEXT: %[[EXP:.*]]:2 = kernel.fusion pointwise
// CHECK: kernel.yield
// CHECK-NEXT: } loc(
// CHECK-NEXT: %[[FLAT:.*]] = prim.view %[[EXP]]
// CHECK-NEXT: prim.write %[[EXP]]#{{.}} to %arg0
// CHECK-NEXT: return %[[FLAT]]
func.func @only_reshapes_and_writes_stay_outside(%x: !x) -> !flat {
  %0 = prim.map exp %x : (!x) -> !x
  prim.write %0 to %x : !x
  %1 = prim.view %0 <["d0{<128*s0{16..512}} // 128", "d0{<128*s0{16..512}} % 128"]> : (!x) -> !flat
  return %1 : !flat
}

// CHECK-LABEL: @a_strided_operand_is_read_in_place
// CHECK-NEXT: kernel.fusion gemm {{.*}}(%arg{{.}}, %arg{{.}})
func.func @a_strided_operand_is_read_in_place(%x: !x, %w: !w) -> !x {
  %0 = prim.view %w <["d1{<128}", "d0{<128}"]> : (!w) -> !w
  %1 = prim.matmul %x, %0 : (!x, !w) -> !x
  return %1 : !x
}

// CHECK-LABEL: @work_on_weights_is_apart
// CHECK: %[[W:.*]] = prim.read @w
// CHECK: %[[EXP:.*]] = kernel.fusion pointwise {{.*}}(%[[W]])
// CHECK: kernel.fusion pointwise {{.*}}(%[[EXP]], %arg0)
func.func @work_on_weights_is_apart(%x: !w) -> !w {
  %w = prim.read @w : !w
  %0 = prim.map exp %w : (!w) -> !w
  %1 = prim.map add %0, %x : (!w, !w) -> !w
  return %1 : !w
}

// CHECK-LABEL: @another_threads_value_needs_another_kernel
// CHECK: %[[EXP:.*]] = kernel.fusion pointwise
// CHECK: kernel.fusion pointwise {{.*}}(%[[EXP]])
func.func @another_threads_value_needs_another_kernel(%x: !w) -> !w {
  %0 = prim.map exp %x : (!w) -> !w
  %1 = prim.view %0 <["d1{<128}", "d0{<128}"]> : (!w) -> !w
  %2 = prim.map add %0, %1 : (!w, !w) -> !w
  return %2 : !w
}

// CHECK-LABEL: @a_mask_is_recomputed
// CHECK: kernel.fusion gemm
// CHECK: prim.map lt
// CHECK: kernel.fusion scan
// CHECK: prim.map lt
func.func @a_mask_is_recomputed(%x: !x, %w: !w) -> (!x, !x) {
  %row = prim.iota <"d0{<s0{16..512}}"> : !i
  %column = prim.iota <"d1{<128}"> : !i
  %mask = prim.map lt %row, %column : (!i, !i) -> !b
  %zero = prim.constant(0.0) : !x
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.map select %mask, %0, %zero : (!b, !x, !x) -> !x
  %2 = prim.map select %mask, %x, %zero : (!b, !x, !x) -> !x
  %3 = prim.scan sum %2 : (!x) -> !x
  return %1, %3 : !x, !x
}

// CHECK-LABEL: @joining_makes_no_cycle
// CHECK: %[[FIRST:.*]] = kernel.fusion gemm
// CHECK: %[[SCAN:.*]] = kernel.fusion scan {{.*}}(%[[FIRST]])
// CHECK: kernel.fusion pointwise {{.*}}(%[[FIRST]], %[[SCAN]])
func.func @joining_makes_no_cycle(%x: !x, %w: !w) -> !x {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.scan sum %0 : (!x) -> !x
  %2 = prim.map add %0, %1 : (!x, !x) -> !x
  return %2 : !x
}

// CHECK-LABEL: @a_later_operand_moves_ahead
// CHECK: %[[SCAN:.*]] = kernel.fusion scan
// CHECK: kernel.fusion gemm {{.*}}%[[SCAN]])
func.func @a_later_operand_moves_ahead(%x: !x, %w: !w) -> !x {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %1 = prim.scan sum %x : (!x) -> !x
  %2 = prim.map add %0, %1 : (!x, !x) -> !x
  return %2 : !x
}

// CHECK-LABEL: @slices_get_their_own_columns
// CHECK: kernel.fusion gemm {{.*}} {spans = #prim.exprs<[0, 64, 64, 128]>}
func.func @slices_get_their_own_columns(%x: !x, %w: !w) -> (!half, !half) {
  %0 = prim.matmul %x, %w : (!x, !w) -> !x
  %low = prim.view %0 <["d0{<s0{16..512}}", "d1{<64}"]> : (!x) -> !half
  %high = prim.view %0 <["d0{<s0{16..512}}", "d1{<64} + 64"]> : (!x) -> !half
  %1 = prim.map exp %low : (!half) -> !half
  %2 = prim.map neg %high : (!half) -> !half
  return %1, %2 : !half, !half
}

// CHECK-LABEL: @an_epilogue_overwrites_but_does_not_combine
// CHECK: kernel.fusion gemm
// CHECK: prim.scatter
// CHECK: kernel.fusion gemm
// CHECK: kernel.fusion scatter
// CHECK: prim.scatter {{.*}} with sum
func.func @an_epilogue_overwrites_but_does_not_combine(%x: !x, %w: !prim.tensor<[64, 128], f32>, %y: !x) -> (!x, !x) {
  %0 = prim.matmul %x, %w : (!x, !prim.tensor<[64, 128], f32>) -> !half
  %1 = prim.scatter %0 into %y <["d0{<s0{16..512}}", "d1{<64}"]> : (!x, !half) -> !x
  %2 = prim.matmul %y, %w : (!x, !prim.tensor<[64, 128], f32>) -> !half
  %3 = prim.scatter %2 into %x <["d0{<s0{16..512}}", 0]> with sum : (!x, !half) -> !x
  return %1, %3 : !x, !x
}

// CHECK-LABEL: @a_scatter_does_not_read_what_it_overwrites
// CHECK: %[[SAVED:.*]] = kernel.fusion pointwise {{.*}}(%arg0)
// CHECK: kernel.fusion scatter {{.*}}(%arg0, %[[SAVED]])
func.func @a_scatter_does_not_read_what_it_overwrites(%x: !x) -> !x {
  %0 = prim.view %x <["d0{<s0{16..512}}", "d1{<64}"]> : (!x) -> !half
  %1 = prim.scatter %0 into %x <["d0{<s0{16..512}}", "d1{<64} + 1"]> : (!x, !half) -> !x
  return %1 : !x
}

// CHECK-LABEL: @an_assertion_is_work
// CHECK: kernel.fusion pointwise
// CHECK: prim.assert
func.func @an_assertion_is_work(%b: !b) {
  prim.assert %b, "must hold" : !b
  return
}

// -----

!x = !prim.tensor<["s0{16..512}", 64], bf16>
!w = !prim.tensor<[64, 64], bf16>
!y = !prim.tensor<["s0{16..512}", 64], f32>
!half = !prim.tensor<["s0{16..512}", 32], f32>

module attributes {ingot.target = "sm_90a"} {
  // CHECK-LABEL: @a_gate_reads_pairs_of_columns
  // CHECK: kernel.fusion gemm {{.*}} {paired, spans = #prim.exprs<[0, 64]>}
  func.func @a_gate_reads_pairs_of_columns(%x: !x, %w: !w) -> !half {
    %0 = prim.matmul %x, %w : (!x, !w) -> !y
    %low = prim.view %0 <["d0{<s0{16..512}}", "d1{<32}"]> : (!y) -> !half
    %high = prim.view %0 <["d0{<s0{16..512}}", "d1{<32} + 32"]> : (!y) -> !half
    %1 = prim.map mul %low, %high : (!half, !half) -> !half
    return %1 : !half
  }
}
