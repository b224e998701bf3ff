// RUN: ingot-opt --quantize-weights=encoding=int4 %s | FileCheck %s
// RUN: not ingot-opt --quantize-weights=encoding=int3 %s 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: expected int8, int4 or fp8, got int3

!x = !prim.tensor<[2, 128], f32>
!y = !prim.tensor<[2, 32], f32>
!w = !prim.tensor<[32, 128], f32>
!t = !prim.tensor<[128, 32], f32>

prim.global @w : !w {file = "w"}
prim.global @t : !t {file = "t"}
prim.global @cache : !w {file = "cache", state}
prim.global @wide : !prim.tensor<[32, 256], f32> {file = "wide"}

// CHECK-LABEL: @rows
// CHECK: %[[W:.*]] = prim.read @w
// CHECK: %[[Q:.*]] = prim.quantize "int4" %[[W]]
// CHECK: prim.matmul %arg0, %[[Q]]
func.func @rows(%x: !x) -> !y {
  %w = prim.read @w : !w
  %0 = prim.matmul %x, %w : (!x, !w) -> !y
  return %0 : !y
}

// CHECK-LABEL: @another_entry_sees_the_same_values
// CHECK: %[[Q:.*]] = prim.quantize "int4"
// CHECK: prim.map neg %[[Q]]
func.func @another_entry_sees_the_same_values() -> !w {
  %w = prim.read @w : !w
  %0 = prim.map neg %w : (!w) -> !w
  return %0 : !w
}

// CHECK-LABEL: @columns
// CHECK: %[[ROWS:.*]] = prim.view {{.*}} <["d1{<128}", "d0{<32}"]>
// CHECK: %[[Q:.*]] = prim.quantize "int4" %[[ROWS]]
// CHECK-NEXT: prim.matmul %arg0, %[[Q]]
func.func @columns(%x: !x) -> !y {
  %t = prim.read @t : !t
  %w = prim.view %t <["d1{<128}", "d0{<32}"]> : (!t) -> !w
  %0 = prim.matmul %x, %w : (!x, !w) -> !y
  return %0 : !y
}

// CHECK-LABEL: @neither_state_nor_parts_of_rows
// CHECK-NOT: prim.quantize
func.func @neither_state_nor_parts_of_rows(%x: !x) -> (!y, !y) {
  %cache = prim.read @cache : !w
  %wide = prim.read @wide : !prim.tensor<[32, 256], f32>
  %half = prim.view %wide <["d0{<32}", "d1{<128}"]> : (!prim.tensor<[32, 256], f32>) -> !w
  %0 = prim.matmul %x, %cache : (!x, !w) -> !y
  %1 = prim.matmul %x, %half : (!x, !w) -> !y
  return %0, %1 : !y, !y
}
