// RUN: ingot-opt --refine-attention --split-input-file %s | FileCheck %s

!x = !prim.tensor<[2, 4, 32, 16], f32>
!t = !prim.tensor<[2, 4, 16, 32], f32>
!s = !prim.tensor<[2, 4, 32, 32], f32>
!i = !prim.tensor<[2, 4, 32, 32], i64>
!b = !prim.tensor<[2, 4, 32, 32], i1>

// CHECK-LABEL: @a_causal_attention_written_out
// CHECK-NOT: prim.matmul
// CHECK: prim.attention %arg0, %arg1, %{{[0-9]+}} {causal, {{.*}}scale = 2.5{{0*}}e-01
// CHECK-NOT: prim.softmax
func.func @a_causal_attention_written_out(%q: !x, %k: !x, %v: !t) -> !x {
  %0 = prim.matmul %q, %k : (!x, !x) -> !s
  %four = prim.constant(4.0 : f64) : !s
  %1 = prim.map div %0, %four : (!s, !s) -> !s
  %query = prim.iota <"d2{<32}"> : !i
  %key = prim.iota <"d3{<32}"> : !i
  %future = prim.map lt %query, %key : (!i, !i) -> !b
  %hidden = prim.constant(0xFFF0000000000000 : f64) : !s
  %2 = prim.map select %future, %hidden, %1 : (!b, !s, !s) -> !s
  %3 = prim.softmax %2 : (!s) -> !s
  %4 = prim.matmul %3, %v : (!s, !t) -> !x
  return %4 : !x
}

// CHECK-LABEL: @an_unknown_mask_may_hide_a_whole_row
// CHECK: prim.attention {{.*}} mask %arg3 {nanIfHidden
func.func @an_unknown_mask_may_hide_a_whole_row(%q: !x, %k: !x, %v: !t, %mask: !s) -> !x {
  %0 = prim.matmul %q, %k : (!x, !x) -> !s
  %1 = prim.map add %mask, %0 : (!s, !s) -> !s
  %2 = prim.softmax %1 : (!s) -> !s
  %3 = prim.matmul %2, %v : (!s, !t) -> !x
  return %3 : !x
}

// CHECK-LABEL: @weights_that_are_returned
// CHECK-NOT: prim.attention
func.func @weights_that_are_returned(%q: !x, %k: !x, %v: !t) -> (!x, !s) {
  %0 = prim.matmul %q, %k : (!x, !x) -> !s
  %1 = prim.softmax %0 : (!s) -> !s
  %2 = prim.matmul %1, %v : (!s, !t) -> !x
  return %2, %1 : !x, !s
}

// CHECK-LABEL: @a_softmax_over_the_queries
// CHECK-NOT: prim.attention
func.func @a_softmax_over_the_queries(%q: !x, %k: !x, %v: !t) -> !x {
  %0 = prim.matmul %q, %k : (!x, !x) -> !s
  %1 = prim.softmax %0 : (!s) -> !s
  %2 = prim.view %1 <["d0{<2}", "d1{<4}", "d3{<32}", "d2{<32}"]> : (!s) -> !s
  %3 = prim.matmul %2, %v : (!s, !t) -> !x
  return %3 : !x
}

// CHECK-LABEL: @a_fill_that_leaves_some_weight
// CHECK-NOT: prim.attention
func.func @a_fill_that_leaves_some_weight(%q: !x, %k: !x, %v: !t, %seen: !b) -> !x {
  %0 = prim.matmul %q, %k : (!x, !x) -> !s
  %fill = prim.constant(-5.0 : f64) : !s
  %1 = prim.map select %seen, %0, %fill : (!b, !s, !s) -> !s
  %2 = prim.softmax %1 : (!s) -> !s
  %3 = prim.matmul %2, %v : (!s, !t) -> !x
  return %3 : !x
}

// -----

!x = !prim.tensor<[2, 4, 1024, 64], bf16>
!y = !prim.tensor<[2, 1024, 4, 64], bf16>
!i = !prim.tensor<[2, 4, 1024, 1024], i64>
!b = !prim.tensor<[2, 4, 1024, 1024], i1>

// CHECK-LABEL: @a_window_is_causal_and_summarized_once_for_the_batch
// CHECK: prim.reduce max {{.*}} -> !prim.tensor<[1, 16, 16], i32>
// CHECK: prim.attention {{.*}} mask %{{[0-9]+}} cells %{{[0-9]+}} {causal
func.func @a_window_is_causal_and_summarized_once_for_the_batch(%x: !x) -> !y {
  %distance = prim.iota <"d2{<1024} - d3{<1024}"> : !i
  %zero = prim.constant(0 : i64) : !i
  %window = prim.constant(256 : i64) : !i
  %past = prim.map le %zero, %distance : (!i, !i) -> !b
  %near = prim.map lt %distance, %window : (!i, !i) -> !b
  %mask = prim.map and %past, %near : (!b, !b) -> !b
  %0 = prim.attention %x, %x, %x mask %mask {scale = 0.125} : (!x, !x, !x, !b) -> !y
  return %0 : !y
}

// CHECK-LABEL: @padding_needs_no_summary
// CHECK-NOT: cells
// CHECK: return
func.func @padding_needs_no_summary(%x: !x, %seen: !prim.tensor<[2, 1024], i1>) -> !y {
  %mask = prim.view %seen <["d0{<2}", "d3{<1024}"]> : (!prim.tensor<[2, 1024], i1>) -> !b
  %0 = prim.attention %x, %x, %x mask %mask {scale = 0.125} : (!x, !x, !x, !b) -> !y
  return %0 : !y
}

// CHECK-LABEL: @repeated_heads_become_grouped
// CHECK: prim.attention %arg0, %arg1, %arg1
func.func @repeated_heads_become_grouped(%q: !x, %kv: !prim.tensor<[2, 2, 1024, 64], bf16>) -> !y {
  %k = prim.view %kv <["d0{<2}", "d1{<4} // 2", "d2{<1024}", "d3{<64}"]>
      : (!prim.tensor<[2, 2, 1024, 64], bf16>) -> !x
  %0 = prim.attention %q, %k, %k {scale = 0.125} : (!x, !x, !x) -> !y
  return %0 : !y
}
