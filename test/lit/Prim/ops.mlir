// RUN: ingot-opt %s | ingot-opt | FileCheck %s
// The valid form of each operation that invalid.mlir breaks.

!x = !prim.tensor<["s0{1..64}", 8], f32>
!i = !prim.tensor<["s0{1..64}", 8], i64>
!b = !prim.tensor<["s0{1..64}", 8], i1>
!h = !prim.tensor<["s0{1..64}", 8], bf16>
!w = !prim.tensor<[8, 8], bf16>

// CHECK: prim.global @cache : !prim.tensor<[8, 8], bf16> {file = "cache", state}
prim.global @cache : !w {file = "cache", state}

// CHECK-LABEL: @effects
// CHECK: %[[OLD:.*]] = prim.read @cache
// CHECK: prim.write %arg0 to %[[OLD]]
// CHECK: prim.write %[[OLD]] to %arg0
// CHECK: prim.assert %arg1, "must hold"
func.func @effects(%w: !w, %b: !b) {
  %old = prim.read @cache : !w
  prim.write %w to %old : !w
  prim.write %old to %w : !w
  prim.assert %b, "must hold" : !b
  return
}

// CHECK-LABEL: @sizes_print_in_canonical_form
// CHECK-SAME: !prim.tensor<["2*s0{1..64}", 0], f32>
func.func @sizes_print_in_canonical_form(%x: !prim.tensor<["s0{1..64} + s0{1..64}", "3 - 3"], f32>) {
  return
}

// CHECK-LABEL: @elementwise
// CHECK: prim.constant(1.5{{.*}} : f64)
// CHECK: prim.iota <"d1{<8} + s0{1..64}">
// CHECK: prim.map lt
// CHECK: prim.map select
// CHECK: prim.cast
// CHECK: prim.bitcast
func.func @elementwise(%x: !x) {
  %0 = prim.constant(1.5) : !x
  %1 = prim.iota <"d1{<8} + s0{1..64}"> : !i
  %2 = prim.map lt %x, %0 : (!x, !x) -> !b
  %3 = prim.map select %2, %x, %0 : (!b, !x, !x) -> !x
  %4 = prim.cast %3 : (!x) -> !h
  %5 = prim.bitcast %4 : (!h) -> !prim.tensor<["s0{1..64}", 8], i16>
  return
}

// CHECK-LABEL: @movement
// CHECK: prim.view %arg0 <["d1{<s0{1..64}}", "d0{<8}"]>
// CHECK: prim.pad %arg0 <["d0{<s0{1..64}}", "d1{<8} - 1"]>, %arg0
// CHECK: prim.concat %arg0, %arg0 along 0 {{.*}} -> !prim.tensor<["2*s0{1..64}", 8], f32>
// CHECK: prim.gather %arg0 <[0, "d1{<8}"]> at [0] = %arg1
// CHECK: prim.scatter %arg0 into %arg0 <[0, "d1{<8}"]> at [0] = %arg1 with sum
// CHECK: prim.empty
// CHECK: prim.pack
func.func @movement(%x: !x, %i: !i) {
  %0 = prim.view %x <["d1{<s0{1..64}}", "d0{<8}"]> : (!x) -> !prim.tensor<[8, "s0{1..64}"], f32>
  %1 = prim.pad %x <["d0{<s0{1..64}}", "d1{<8} - 1"]>, %x : (!x, !x) -> !x
  %2 = prim.concat %x, %x along 0 : (!x, !x) -> !prim.tensor<["2*s0{1..64}", 8], f32>
  %3 = prim.gather %x <[0, "d1{<8}"]> at [0] = %i : (!x, !i) -> !x
  %4 = prim.scatter %x into %x <[0, "d1{<8}"]> at [0] = %i with sum : (!x, !x, !i) -> !x
  %5 = prim.empty : !x
  %6 = prim.pack %x : (!x) -> !x
  return
}

// CHECK-LABEL: @rows
// CHECK: prim.reduce max
// CHECK: prim.scan sum
// CHECK: prim.argsort %arg0 {descending}
// CHECK: prim.softmax %arg0 {log}
// CHECK: prim.norm %arg0 {centered, epsilon =
func.func @rows(%x: !x) {
  %0 = prim.reduce max %x : (!x) -> !prim.tensor<["s0{1..64}"], f32>
  %1 = prim.scan sum %x : (!x) -> !x
  %2 = prim.argsort %x {descending} : (!x) -> !prim.tensor<["s0{1..64}", 2], i64>
  %3 = prim.softmax %x {log} : (!x) -> !x
  %4 = prim.norm %x {centered, epsilon = 1.0e-5} : (!x) -> !x
  return
}

!experts = !prim.tensor<[4, 8, 8], bf16>
!ends = !prim.tensor<[4], i32>
!image = !prim.tensor<[1, 9, 4], f16>
!filter = !prim.tensor<[6, 3, 2], f16>
!q = !prim.tensor<[1, 4, 5, 8], f16>
!kv = !prim.tensor<[1, 2, 7, 8], f16>
!mask = !prim.tensor<[1, 4, 5, 7], i1>

// CHECK-LABEL: @contractions
// CHECK: prim.matmul
// CHECK: prim.grouped_matmul %arg0, %arg2 ends %arg3
// CHECK: prim.conv {{.*}}groups = 2
// CHECK: prim.attention %arg6, %arg7, %arg7 mask %arg8 {causal
func.func @contractions(%h: !h, %w: !w, %experts: !experts, %ends: !ends, %image: !image,
                        %filter: !filter, %q: !q, %kv: !kv, %mask: !mask) {
  %0 = prim.matmul %h, %w : (!h, !w) -> !x
  %1 = prim.grouped_matmul %h, %experts ends %ends : (!h, !experts, !ends) -> !x
  %2 = prim.conv %image, %filter
      {strides = array<i64: 1>, padding = array<i64: 0>, dilation = array<i64: 1>, groups = 2}
      : (!image, !filter) -> !prim.tensor<[1, 7, 6], f32>
  %3 = prim.attention %q, %kv, %kv mask %mask {causal, scale = 1.0}
      : (!q, !kv, !kv, !mask) -> !prim.tensor<[1, 5, 4, 8], f16>
  return
}
