// RUN: ingot-opt --partition --schedule --split-input-file --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s --implicit-check-not=kernel.fusion

!x = !prim.tensor<[1024], f32>

// CHECK-LABEL: func.func @tasks_of_one_vector
// CHECK-NEXT: kernel.call pointwise {{.*}} @[[ADD:[a-z_0-9]+]](%arg0, %arg1) {{.*}} loc("add")
// CHECK: kernel.func @[[ADD]] symbols <[]>
// CHECK: kernel.parallel <128> team 1
// CHECK: %[[AT:.*]] = kernel.index <"8*{{i[0-9]+}}{<128}">
// CHECK-DAG: %[[X:.*]] = kernel.load %arg0[%[[AT]]] : <f32> -> vector<8xf32>
// CHECK-DAG: %[[Y:.*]] = kernel.load %arg1[%[[AT]]] : <f32> -> vector<8xf32>
// CHECK: %[[SUM:.*]] = arith.addf %[[X]], %[[Y]]
// CHECK: kernel.store %[[SUM]], %arg2[%[[AT]]]
func.func @tasks_of_one_vector(%x: !x, %y: !x) -> !x {
  %0 = prim.map add %x, %y : (!x, !x) -> !x loc("add")
  return %0 : !x
}

// -----

!x = !prim.tensor<[1024], f32>

// CHECK-LABEL: func.func @equal_fusions_share_a_kernel
// CHECK: kernel.call scan {{.*}} @[[SUMS:[a-z_0-9]+]](
// CHECK: kernel.call scan {{.*}} @[[SUMS]](
// CHECK: kernel.call scan
// CHECK: kernel.func @[[SUMS]]
// CHECK: kernel.func
// CHECK-NOT: kernel.func
func.func @equal_fusions_share_a_kernel(%x: !x) -> !x {
  %0 = prim.scan sum %x : (!x) -> !x
  %1 = prim.scan sum %0 : (!x) -> !x
  %2 = prim.scan max %1 : (!x) -> !x
  return %2 : !x
}

// -----

!x = !prim.tensor<["s1{1..64}", 8], f32>
!row = !prim.tensor<[8], f32>

// CHECK-LABEL: func.func @a_view_is_an_index_of_the_sizes_it_needs
// CHECK: kernel.func {{.*}} symbols <["s1{1..64}"]>
// CHECK: %[[AT:.*]] = kernel.index <"{{.*}} + 8*s1{1..64} - 8">
// CHECK: kernel.load %arg0[%[[AT]]] : <f32> -> vector<4xf32>
module attributes {ingot.target = "sm_90a"} {
  func.func @a_view_is_an_index_of_the_sizes_it_needs(%unused: !prim.tensor<["s0{1..64}"], f32>, %x: !x) -> !row {
    %0 = prim.view %x <["s1{1..64} - 1", "d0{<8}"]> : (!x) -> !row
    return %0 : !row
  }
}

// -----

!x = !prim.tensor<[1024], f32>
!y = !prim.tensor<[512], f32>

// CHECK-LABEL: func.func @a_cpu_loads_vectors_anywhere
// CHECK: kernel.load %arg0{{.*}} -> vector<8xf32>
func.func @a_cpu_loads_vectors_anywhere(%x: !x) -> !y {
  %0 = prim.view %x <["d0{<512} + 1"]> : (!x) -> !y
  return %0 : !y
}

// -----

!x = !prim.tensor<[1024], f32>
!y = !prim.tensor<[512], f32>

// CHECK-LABEL: func.func @a_gpu_loads_only_aligned_vectors
// CHECK-COUNT-4: kernel.load %arg0{{.*}} -> f32
// CHECK: kernel.store {{.*}} : vector<4xf32>
module attributes {ingot.target = "sm_90a"} {
  func.func @a_gpu_loads_only_aligned_vectors(%x: !x) -> !y {
    %0 = prim.view %x <["d0{<512} + 1"]> : (!x) -> !y
    return %0 : !y
  }
}

// -----

!x = !prim.tensor<[1024], f32>
!y = !prim.tensor<[512], f32>

// CHECK-LABEL: func.func @lanes_with_gaps_load_one_by_one
// CHECK-COUNT-8: kernel.load %arg0{{.*}} -> f32
// CHECK: kernel.store {{.*}} : vector<8xf32>
func.func @lanes_with_gaps_load_one_by_one(%x: !x) -> !y {
  %0 = prim.view %x <["2*d0{<512}"]> : (!x) -> !y
  return %0 : !y
}

// -----

!x = !prim.tensor<["s0{1..4096}"], f32>

// CHECK-LABEL: func.func @no_vector_overruns_a_dynamic_size
// CHECK: kernel.parallel <"s0{1..4096}">
// CHECK-NOT: vector<
// CHECK: kernel.yield
module attributes {ingot.target = "sm_90a"} {
  func.func @no_vector_overruns_a_dynamic_size(%x: !x) -> !x {
    %0 = prim.map neg %x : (!x) -> !x
    return %0 : !x
  }
}

// -----

!x = !prim.tensor<[1024], f32>
!i = !prim.tensor<[], i64>
!s = !prim.tensor<[], f32>
!b = !prim.tensor<[], i1>

// CHECK-LABEL: ingot.faults = ["index out of range in aten.index.Tensor (model.py:7)", "must hold"]
// CHECK: kernel.call {{.*}} {faults
// CHECK: kernel.call {{.*}} {faults
// CHECK: %[[VALID:.*]] = arith.cmpi ult
// CHECK: %[[SAFE:.*]] = arith.select %[[VALID]]
// CHECK: kernel.load %arg0[%[[SAFE]]]
// CHECK: scf.if
// CHECK-NEXT: %[[CODE:.*]] = arith.constant 1 : i32
// CHECK: kernel.store %[[CODE]], %arg3
// CHECK: kernel.func
// CHECK: %[[CODE:.*]] = arith.constant 2 : i32
// CHECK: kernel.store %[[CODE]], %arg1
func.func @each_fault_has_its_message(%x: !x, %i: !i, %b: !b) -> !s {
  %0 = prim.gather %x <[0]> at [0] = %i : (!x, !i) -> !s
      loc("index"("aten.index.Tensor"("embed"("model.py":7:0))))
  prim.assert %b, "must hold" : !b
  return %0 : !s
}

// -----

!x = !prim.tensor<[1024], f32>

// CHECK-LABEL: func.func @a_lone_product_fuses_with_its_sum
// CHECK-NOT: arith.mulf
// CHECK: math.fma
func.func @a_lone_product_fuses_with_its_sum(%x: !x, %y: !x) -> !x {
  %0 = prim.map mul %x, %y : (!x, !x) -> !x
  %1 = prim.map add %0, %x : (!x, !x) -> !x
  return %1 : !x
}

// -----

!x = !prim.tensor<[1024], f32>

// CHECK-LABEL: func.func @a_shared_product_is_rounded
// CHECK-NOT: math.fma
// CHECK: arith.mulf
// CHECK-NOT: math.fma
// CHECK: kernel.yield
func.func @a_shared_product_is_rounded(%x: !x, %y: !x) -> (!x, !x) {
  %0 = prim.map mul %x, %y : (!x, !x) -> !x
  %1 = prim.map add %0, %x : (!x, !x) -> !x
  return %0, %1 : !x, !x
}

// -----

!h = !prim.tensor<[1024], bf16>
!b = !prim.tensor<[1024], i1>

// CHECK-LABEL: func.func @rounds_to_compare_but_not_between_arithmetic
// CHECK: %[[SUM:.*]] = arith.addf
// CHECK-NEXT: %[[SQUARE:.*]] = arith.mulf %[[SUM]], %[[SUM]]
// CHECK-NEXT: %[[NARROW:.*]] = arith.truncf %[[SQUARE]]
// CHECK-NEXT: %[[ROUNDED:.*]] = arith.extf %[[NARROW]]
// CHECK: arith.cmpf olt, %[[ROUNDED]]
func.func @rounds_to_compare_but_not_between_arithmetic(%x: !h, %y: !h) -> !b {
  %0 = prim.map add %x, %y : (!h, !h) -> !h
  %1 = prim.map mul %0, %0 : (!h, !h) -> !h
  %2 = prim.map lt %1, %x : (!h, !h) -> !b
  return %2 : !b
}

// -----

!short = !prim.tensor<[64, 32], f32>
!long = !prim.tensor<[64, "s0{1..60000}"], f32>
!r = !prim.tensor<[64], f32>

// CHECK-LABEL: func.func @only_long_sums_are_f64
// CHECK: kernel.func
// CHECK-NOT: f64
// CHECK: kernel.func
// CHECK: arith.addf {{.*}}f64>
func.func @only_long_sums_are_f64(%short: !short, %long: !long) -> (!r, !r) {
  %0 = prim.reduce sum %short : (!short) -> !r
  %1 = prim.reduce sum %long : (!long) -> !r
  return %0, %1 : !r, !r
}

// -----

!h = !prim.tensor<[1024], bf16>
!x = !prim.tensor<[1024], f32>

// CHECK-LABEL: func.func @a_gpu_approximates_only_16_bit_results
// CHECK: math.exp {{.*}} fastmath<afn>
// CHECK: math.exp %{{[0-9]+}} : vector
module attributes {ingot.target = "sm_90a"} {
  func.func @a_gpu_approximates_only_16_bit_results(%h: !h, %x: !x) -> (!h, !x) {
    %0 = prim.map exp %h : (!h) -> !h
    %1 = prim.map exp %x : (!x) -> !x
    return %0, %1 : !h, !x
  }
}

// -----

!h = !prim.tensor<[1024], bf16>

// CHECK-LABEL: func.func @a_cpu_never_approximates
// CHECK-NOT: fastmath
// CHECK: kernel.store
func.func @a_cpu_never_approximates(%h: !h) -> !h {
  %0 = prim.map exp %h : (!h) -> !h
  return %0 : !h
}

// -----

!x = !prim.tensor<["s0{1..64}", 128], f32>
!r = !prim.tensor<["s0{1..64}"], f32>

// CHECK-LABEL: func.func @a_team_shares_a_row
// CHECK: kernel.parallel <"s0{1..64}"> team 32
// CHECK: kernel.exchange %{{.*}} across 1 :
// CHECK: kernel.exchange %{{.*}} across 2 :
// CHECK: kernel.exchange %{{.*}} across 4 :
// CHECK: kernel.exchange %{{.*}} across 8 :
// CHECK: kernel.exchange %{{.*}} across 16 :
// CHECK-NOT: kernel.exchange
// CHECK: kernel.store
module attributes {ingot.target = "sm_90a"} {
  func.func @a_team_shares_a_row(%x: !x) -> !r {
    %0 = prim.reduce max %x : (!x) -> !r
    return %0 : !r
  }
}

// -----

!x = !prim.tensor<[1024], f32>
!i = !prim.tensor<[1024], i64>

// CHECK-LABEL: func.func @updates_that_may_collide_go_in_order
// CHECK-NEXT: kernel.call scatter {{.*}} {faults, updates = array<i64: 0>}
// CHECK: kernel.parallel <1>
// CHECK: scf.for
// CHECK: kernel.load %arg0
// CHECK: kernel.store %{{.*}}, %arg0
module attributes {ingot.target = "sm_90a"} {
  func.func @updates_that_may_collide_go_in_order(%x: !x, %y: !x, %i: !i) -> !x {
    %0 = prim.scatter %y into %x <[0]> at [0] = %i with sum : (!x, !x, !i) -> !x
    return %0 : !x
  }
}

// -----

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 32], f32>
!t = !prim.tensor<[16, 8], f32>
!y = !prim.tensor<["s0{1..64}", 16], f32>

// CHECK-LABEL: func.func @an_operands_view_is_its_layout
// CHECK: kernel.gemm <["s0{1..64}", 16, 8]> %arg{{.}} <[8, 1, 0]>, %arg{{.}} <[1, 32, 16]>
// CHECK-NEXT: ^bb0({{.*}}, %[[SUMS:arg[0-9]+]]: vector<8xf32>
// CHECK: %[[NEG:.*]] = arith.negf %[[SUMS]]
// CHECK: kernel.store %[[NEG]]
func.func @an_operands_view_is_its_layout(%x: !x, %w: !w) -> !y {
  %0 = prim.view %w <["d1{<8}", "d0{<16} + 16"]> : (!w) -> !t
  %1 = prim.matmul %x, %0 : (!x, !t) -> !y
  %2 = prim.map neg %1 : (!y) -> !y
  return %2 : !y
}

// -----

!x = !prim.tensor<[64, "(s1{1..} + 7) // (s1{1..} // s0{1..})"], f32>
!rows = !prim.tensor<[64], f32>

// One loop finds the maximum and one subtracts it, whatever can be proved about the columns.
// CHECK-LABEL: func.func @a_row_is_reduced_once
// CHECK: kernel.func
// CHECK-COUNT-2: scf.for
// CHECK-NOT: scf.for
func.func @a_row_is_reduced_once(%x: !x) -> !x {
  %0 = prim.reduce max %x : (!x) -> !rows
  %1 = prim.view %0 <["d0{<64}"]> : (!rows) -> !x
  %2 = prim.map sub %x, %1 : (!x, !x) -> !x
  return %2 : !x
}
