// RUN: ingot-opt --split-input-file --verify-diagnostics %s

// expected-error @below {{is not an element type}}
func.func private @element_type(!prim.tensor<[4], i7>)

// -----

// expected-error @below {{-1 is not a size}}
func.func private @negative_size(!prim.tensor<[-1], f32>)

// -----

// expected-error @below {{d0 is not a size}}
func.func private @index_as_size(!prim.tensor<["d0{<4}"], f32>)

// -----

// expected-error @below {{malformed expression: 4*}}
func.func private @malformed_size(!prim.tensor<["4*"], f32>)

// -----

// expected-error @below {{must have a constant size}}
prim.global @dynamic : !prim.tensor<["s0{1..64}"], f32>

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @unknown_global() {
  // expected-error @below {{names no global}}
  %0 = prim.read @missing : !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!h = !prim.tensor<[4, 8], bf16>
prim.global @g : !x
func.func @global_of_another_type() {
  // expected-error @below {{expected the global's type}}
  %0 = prim.read @g : !h
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @write_to_a_value(%x: !x) {
  %0 = prim.map neg %x : (!x) -> !x
  // expected-error @below {{can only write an argument or a global}}
  prim.write %x to %0 : !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @assert_a_float(%x: !x) {
  // expected-error @below {{expected a condition of type}}
  prim.assert %x, "no" : !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @integer_for_a_float() {
  // expected-error @below {{needs an f64 for a float tensor}}
  %0 = prim.constant(1) : !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @float_iota() {
  // expected-error @below {{expected a result of type}}
  %0 = prim.iota <"d0{<4}"> : !x
  return
}

// -----

!i = !prim.tensor<[4, 8], i64>
func.func @variable_of_another_extent() {
  // expected-error @below {{uses d0{<8}, which is not an axis}}
  %0 = prim.iota <"d0{<8}"> : !i
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @arity(%x: !x) {
  // expected-error @below {{expected 2 operands, got 1}}
  %0 = prim.map add %x : (!x) -> !x
  return
}

// -----

!i = !prim.tensor<[4, 8], i64>
func.func @float_function(%i: !i) {
  // expected-error @below {{exp does not take int64}}
  %0 = prim.map exp %i : (!i) -> !i
  return
}

// -----

!b = !prim.tensor<[4, 8], i1>
func.func @arithmetic_on_bools(%b: !b) {
  // expected-error @below {{add does not take bool}}
  %0 = prim.map add %b, %b : (!b, !b) -> !b
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!h = !prim.tensor<[4, 8], bf16>
func.func @no_implicit_promotion(%x: !x, %h: !h) {
  // expected-error @below {{expected an operand of type}}
  %0 = prim.map add %h, %x : (!h, !x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!s = !prim.tensor<[], f32>
func.func @no_implicit_broadcast(%x: !x, %s: !s) {
  // expected-error @below {{expected an operand of type}}
  %0 = prim.map add %s, %x : (!s, !x) -> !x
  return
}

// -----

!d = !prim.tensor<["s0{1..64}", 8], f32>
!e = !prim.tensor<["s1{1..64}", 8], f32>
func.func @different_symbols(%d: !d, %e: !e) {
  // expected-error @below {{expected an operand of type}}
  %0 = prim.map add %d, %e : (!d, !e) -> !d
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @comparison_gives_bool(%x: !x) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.map lt %x, %x : (!x, !x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @select_takes_a_bool(%x: !x) {
  // expected-error @below {{expected an operand of type}}
  %0 = prim.map select %x, %x, %x : (!x, !x, !x) -> !x
  return
}

// -----

!h = !prim.tensor<[4, 8], bf16>
!w = !prim.tensor<[8, 4], f32>
func.func @cast_keeps_the_shape(%h: !h) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.cast %h : (!h) -> !w
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!i = !prim.tensor<[4, 8], i64>
func.func @bitcast_keeps_the_width(%x: !x) {
  // expected-error @below {{cannot change the width}}
  %0 = prim.bitcast %x : (!x) -> !i
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!r = !prim.tensor<[4], f32>
func.func @short_map(%x: !x) {
  // expected-error @below {{expected 2 index expressions, got 1}}
  %0 = prim.view %x <["d0{<4}"]> : (!x) -> !r
  return
}

// -----

!h = !prim.tensor<[4, 8], bf16>
!r = !prim.tensor<[4], f32>
func.func @view_keeps_the_type(%h: !h) {
  // expected-error @below {{cannot change the element type}}
  %0 = prim.view %h <["d0{<4}", 0]> : (!h) -> !r
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!r = !prim.tensor<[4], f32>
!s = !prim.tensor<[], f32>
func.func @fill_has_the_shape(%x: !x, %s: !s) {
  // expected-error @below {{expected a fill of type}}
  %0 = prim.pad %x <["d0{<4} - 1", 0]>, %s : (!x, !s) -> !r
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @concat_axis(%x: !x) {
  // expected-error @below {{needs operands, and an axis that they have}}
  %0 = prim.concat %x along 2 : (!x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!w = !prim.tensor<[8, 4], f32>
func.func @concat_other_axes(%x: !x, %w: !w) {
  // expected-error @below {{expected an operand of type}}
  %0 = prim.concat %x, %w along 0 : (!x, !w) -> !prim.tensor<[12, 8], f32>
  return
}

// -----

!d = !prim.tensor<["s0{1..64}", 8], f32>
!e = !prim.tensor<["s1{1..64}", 8], f32>
func.func @concat_total(%d: !d, %e: !e) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.concat %d, %e along 0 : (!d, !e) -> !prim.tensor<["2*s0{1..64}", 8], f32>
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!i = !prim.tensor<[4, 8], i64>
func.func @index_count(%x: !x, %i: !i) {
  // expected-error @below {{expected one index tensor for each listed axis}}
  %0 = prim.gather %x <[0, 0]> at [0, 1] = %i : (!x, !i) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!i = !prim.tensor<[4, 8], i64>
func.func @axis_indexed_twice(%x: !x, %i: !i) {
  // expected-error @below {{cannot index axis 0}}
  %0 = prim.gather %x <[0, 0]> at [0, 0] = %i, %i : (!x, !i, !i) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!n = !prim.tensor<[4, 8], i32>
func.func @narrow_indices(%x: !x, %n: !n) {
  // expected-error @below {{expected indices of type}}
  %0 = prim.gather %x <[0, 0]> at [0] = %n : (!x, !n) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!r = !prim.tensor<[4], f32>
func.func @scatter_gives_the_destination(%x: !x, %r: !r) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.scatter %r into %x <["d0{<4}", 0]> : (!x, !r) -> !r
  return
}

// -----

!s = !prim.tensor<[], f32>
func.func @reduce_a_scalar(%s: !s) {
  // expected-error @below {{needs at least one axis}}
  %0 = prim.reduce sum %s : (!s) -> !s
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @reduce_drops_the_axis(%x: !x) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.reduce sum %x : (!x) -> !x
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!r = !prim.tensor<[4], f32>
func.func @scan_keeps_the_axis(%x: !x) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.scan sum %x : (!x) -> !r
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
func.func @argsort_gives_positions(%x: !x) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.argsort %x : (!x) -> !x
  return
}

// -----

!h = !prim.tensor<[4, 8], bf16>
func.func @narrow_softmax(%h: !h) {
  // expected-error @below {{expected f32 or f64}}
  %0 = prim.softmax %h : (!h) -> !h
  return
}

// -----

!h = !prim.tensor<[4, 8], bf16>
func.func @narrow_norm(%h: !h) {
  // expected-error @below {{expected f32 or f64}}
  %0 = prim.norm %h {epsilon = 0.0} : (!h) -> !h
  return
}

// -----

!r = !prim.tensor<[4], f32>
!s = !prim.tensor<[], f32>
func.func @matmul_of_vectors(%r: !r) {
  // expected-error @below {{needs operands of one rank, 2 or more}}
  %0 = prim.matmul %r, %r : (!r, !r) -> !s
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!w = !prim.tensor<[8, 4], f32>
!p = !prim.tensor<[4, 4], f32>
func.func @depth_is_last_in_both(%x: !x, %w: !w) {
  // expected-error @below {{expected a right operand of type}}
  %0 = prim.matmul %x, %w : (!x, !w) -> !p
  return
}

// -----

!h = !prim.tensor<[4, 8], bf16>
func.func @matmul_accumulates_wide(%h: !h) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.matmul %h, %h : (!h, !h) -> !prim.tensor<[4, 4], bf16>
  return
}

// -----

!x = !prim.tensor<[4, 8], f32>
!p = !prim.tensor<[4, 4], f32>
!experts = !prim.tensor<[2, 4, 8], f32>
!ends = !prim.tensor<[3], i32>
func.func @an_end_for_each_group(%x: !x, %experts: !experts, %ends: !ends) {
  // expected-error @below {{ends of type}}
  %0 = prim.grouped_matmul %x, %experts ends %ends : (!x, !experts, !ends) -> !p
  return
}

// -----

!image = !prim.tensor<[1, 9, 4], f32>
!filter = !prim.tensor<[6, 3, 2], f32>
func.func @spatial_axes(%image: !image, %filter: !filter) {
  // expected-error @below {{expected 2 spatial axes throughout}}
  %0 = prim.conv %image, %filter {strides = array<i64: 1, 1>, padding = array<i64: 0>, dilation = array<i64: 1>, groups = 2}
      : (!image, !filter) -> !prim.tensor<[1, 7, 6], f32>
  return
}

// -----

!image = !prim.tensor<[1, 9, 4], f32>
!filter = !prim.tensor<[6, 3, 2], f32>
func.func @channels_of_a_group(%image: !image, %filter: !filter) {
  // expected-error @below {{has a filter that does not fit the input}}
  %0 = prim.conv %image, %filter {strides = array<i64: 1>, padding = array<i64: 0>, dilation = array<i64: 1>, groups = 1}
      : (!image, !filter) -> !prim.tensor<[1, 7, 6], f32>
  return
}

// -----

!q = !prim.tensor<[1, 4, 5, 8], f16>
!kv = !prim.tensor<[1, 2, 7, 8], f16>
!mask = !prim.tensor<[1, 1, 5, 7], i1>
func.func @mask_is_not_broadcast(%q: !q, %kv: !kv, %mask: !mask) {
  // expected-error @below {{needs a mask of shape [batch, heads, queries, keys]}}
  %0 = prim.attention %q, %kv, %kv mask %mask {scale = 1.0}
      : (!q, !kv, !kv, !mask) -> !prim.tensor<[1, 5, 4, 8], f16>
  return
}

// -----

!q = !prim.tensor<[1, 4, 5, 8], f16>
!kv = !prim.tensor<[1, 2, 7, 8], f16>
func.func @queries_come_before_heads(%q: !q, %kv: !kv) {
  // expected-error @below {{expected a result of type}}
  %0 = prim.attention %q, %kv, %kv {scale = 1.0} : (!q, !kv, !kv) -> !q
  return
}
