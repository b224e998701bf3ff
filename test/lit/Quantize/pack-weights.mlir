// RUN: ingot-opt --pack-weights %s | FileCheck %s --implicit-check-not=prim.quantize

!x = !prim.tensor<[2, 128], bf16>
!w = !prim.tensor<[16, 128], bf16>
!both = !prim.tensor<[32, 128], bf16>
!bytes = !prim.tensor<[16, 128], i8>
!y = !prim.tensor<[2, 16], f32>

module attributes {ingot.target = "sm_90a"} {
prim.global @q : !w {file = "q"}
prim.global @k : !w {file = "k"}
prim.global @bytes : !bytes {file = "bytes"}

// Two bands, each of two tiles of 144 words.
// CHECK-LABEL: @merged_weights_are_packed_together
// CHECK: %[[WORDS:.*]] = prim.pack {{.*}} -> !prim.tensor<[2, 288], i32>
// CHECK: %[[ROWS:.*]] = prim.unpack "int4" %[[WORDS]]
// CHECK: prim.matmul %arg0, %[[ROWS]]
func.func @merged_weights_are_packed_together(%x: !x) -> !prim.tensor<[2, 32], f32> {
  %q = prim.read @q : !w
  %k = prim.read @k : !w
  %0 = prim.quantize "int4" %q : !w
  %1 = prim.quantize "int4" %k : !w
  %2 = prim.concat %0, %1 along 0 : (!w, !w) -> !both
  %3 = prim.matmul %x, %2 : (!x, !both) -> !prim.tensor<[2, 32], f32>
  return %3 : !prim.tensor<[2, 32], f32>
}

// CHECK-LABEL: @only_constant_bytes_are_packed
// CHECK: prim.unpack "int8"
// CHECK: %[[GIVEN:.*]] = prim.cast %arg1
// CHECK-NEXT: prim.matmul %arg0, %[[GIVEN]]
func.func @only_constant_bytes_are_packed(%x: !x, %given: !bytes) -> (!y, !y) {
  %bytes = prim.read @bytes : !bytes
  %0 = prim.cast %bytes : (!bytes) -> !w
  %1 = prim.matmul %x, %0 : (!x, !w) -> !y
  %2 = prim.cast %given : (!bytes) -> !w
  %3 = prim.matmul %x, %2 : (!x, !w) -> !y
  return %1, %3 : !y, !y
}

// CHECK-LABEL: @other_uses_are_dequantized
// CHECK: prim.map round
// CHECK-NOT: prim.unpack
func.func @other_uses_are_dequantized() -> !w {
  %q = prim.read @q : !w
  %0 = prim.quantize "int8" %q : !w
  return %0 : !w
}
}
