// RUN: ingot-opt --sort-scatters %s | FileCheck %s

!table = !prim.tensor<[100, 8], f32>
!half = !prim.tensor<[100, 8], bf16>
!rows = !prim.tensor<[512, 8], f32>
!index = !prim.tensor<[512, 8], i64>

module attributes {ingot.target = "sm_90a"} {
  // CHECK-LABEL: @a_tied_embedding_is_updated_in_place
  // CHECK: prim.argsort
  // CHECK: %[[SUM:.*]] = prim.scatter %{{.*}} into %arg0 {{.*}} with sum {sorted}
  // CHECK-NEXT: return %[[SUM]]
  func.func @a_tied_embedding_is_updated_in_place(%dense: !half, %rows: !rows,
                                                  %tokens: !prim.tensor<[512], i64>) -> !half {
    %zeros = prim.constant(0.0 : f64) : !table
    %index = prim.view %tokens <["d0{<512}"]> : (!prim.tensor<[512], i64>) -> !index
    %0 = prim.scatter %rows into %zeros <[0, "d1{<8}"]> at [0] = %index with sum
        : (!table, !rows, !index) -> !table
    %1 = prim.cast %0 : (!table) -> !half
    %2 = prim.map add %dense, %1 : (!half, !half) -> !half
    return %2 : !half
  }

  // CHECK-LABEL: @indices_that_vary_along_a_row
  // CHECK-NOT: sorted
  func.func @indices_that_vary_along_a_row(%table: !table, %rows: !rows, %index: !index) -> !table {
    %0 = prim.scatter %rows into %table <[0, "d1{<8}"]> at [0] = %index with sum
        : (!table, !rows, !index) -> !table
    return %0 : !table
  }
}
