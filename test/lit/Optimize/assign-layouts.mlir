// RUN: ingot-opt --assign-layouts --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !prim.tensor<["s0{2..64}", 8], f32>
!t = !prim.tensor<[8, "s0{2..64}"], f32>

// CHECK-LABEL: @a_permutation_moves_to_the_result
// CHECK-NEXT: %[[EXP:.*]] = prim.map exp %arg0 {{.*}} loc("exp")
// CHECK-NEXT: %[[T:.*]] = prim.view %[[EXP]] <["d1{<s0{2..64}}", "d0{<8}"]>
// CHECK-NEXT: return %[[T]]
func.func @a_permutation_moves_to_the_result(%x: !x) -> !t {
  %0 = prim.view %x <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %1 = prim.map exp %0 : (!t) -> !t loc("exp")
  return %1 : !t
}

// CHECK-LABEL: @permutations_cancel_around_a_chain
// CHECK-NOT: prim.view
// CHECK: prim.map add
// CHECK-NOT: prim.view
// CHECK: return
func.func @permutations_cancel_around_a_chain(%x: !x, %y: !x) -> !x {
  %0 = prim.view %x <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %1 = prim.view %y <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %2 = prim.map exp %0 : (!t) -> !t
  %3 = prim.map add %2, %1 : (!t, !t) -> !t
  %4 = prim.view %3 <["d1{<8}", "d0{<s0{2..64}}"]> : (!t) -> !x
  return %4 : !x
}

// CHECK-LABEL: @a_concatenation_follows_its_axis
// CHECK-NEXT: prim.concat %arg0, %arg1 along 1 {{.*}} -> !prim.tensor<["s0{2..64}", 16], f32>
func.func @a_concatenation_follows_its_axis(%x: !x, %y: !x) -> !prim.tensor<[16, "s0{2..64}"], f32> {
  %0 = prim.view %x <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %1 = prim.view %y <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %2 = prim.concat %0, %1 along 0 : (!t, !t) -> !prim.tensor<[16, "s0{2..64}"], f32>
  return %2 : !prim.tensor<[16, "s0{2..64}"], f32>
}

// CHECK-LABEL: @a_broadcast_has_no_say
// CHECK: prim.map add %{{.*}}, %arg1 {{.*}} -> !prim.tensor<["s0{2..64}", 8], f32>
func.func @a_broadcast_has_no_say(%bias: !prim.tensor<[8], f32>, %x: !x) -> !t {
  %0 = prim.view %bias <["d0{<8}"]> : (!prim.tensor<[8], f32>) -> !t
  %1 = prim.view %x <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %2 = prim.map add %0, %1 : (!t, !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: @the_first_operand_settles_a_disagreement
// CHECK-NEXT: %[[T:.*]] = prim.view %arg1
// CHECK-NEXT: prim.map add %arg0, %[[T]]
func.func @the_first_operand_settles_a_disagreement(%x: !x, %t: !t) -> !t {
  %0 = prim.view %x <["d1{<s0{2..64}}", "d0{<8}"]> : (!x) -> !t
  %1 = prim.map add %0, %t : (!t, !t) -> !t
  return %1 : !t
}
