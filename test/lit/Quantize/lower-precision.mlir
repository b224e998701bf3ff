// RUN: ingot-opt --lower-precision %s | FileCheck %s -DHALF=bf16
// RUN: ingot-opt --lower-precision=bfloat=false %s | FileCheck %s -DHALF=f16

!x = !prim.tensor<["s0{1..64}", 8], f32>
!w = !prim.tensor<[8, 8], f32>
!q = !prim.tensor<[1, 4, 4, 8], f32>
!mask = !prim.tensor<[1, 4, 4, 4], f32>
!d = !prim.tensor<[8, 8], f64>

// CHECK-LABEL: @only_operands_are_rounded
// CHECK-NEXT: %[[EXP:.*]] = prim.map exp %arg0 {{.*}} f32>{{$}}
// CHECK-DAG: %[[X:.*]] = prim.cast %[[EXP]] {{.*}} [[HALF]]>{{$}}
// CHECK-DAG: %[[W:.*]] = prim.cast %arg1 {{.*}} [[HALF]]>{{$}}
// CHECK: %[[SUMS:.*]] = prim.matmul %[[X]], %[[W]] {{.*}} f32>{{$}}
// CHECK-NEXT: prim.map add %[[SUMS]], %[[EXP]]
func.func @only_operands_are_rounded(%x: !x, %w: !w) -> !x {
  %0 = prim.map exp %x : (!x) -> !x
  %1 = prim.matmul %0, %w : (!x, !w) -> !x
  %2 = prim.map add %1, %0 : (!x, !x) -> !x
  return %2 : !x
}

// CHECK-LABEL: @a_view_stays_next_to_the_product
// CHECK: %[[W:.*]] = prim.cast %arg0
// CHECK: %[[T:.*]] = prim.view %[[W]]
// CHECK: prim.matmul %[[W]], %[[T]]
func.func @a_view_stays_next_to_the_product(%w: !w) -> !w {
  %0 = prim.view %w <["d1{<8}", "d0{<8}"]> : (!w) -> !w
  %1 = prim.matmul %w, %0 : (!w, !w) -> !w
  return %1 : !w
}

// CHECK-LABEL: @attention_keeps_its_mask_and_its_type
// CHECK: %[[OUT:.*]] = prim.attention {{.*}} mask %arg1 {{.*}} [[HALF]]>{{$}}
// CHECK-NEXT: prim.cast %[[OUT]] {{.*}} f32>{{$}}
func.func @attention_keeps_its_mask_and_its_type(%q: !q, %mask: !mask) -> !q {
  %0 = prim.attention %q, %q, %q mask %mask {scale = 1.0} : (!q, !q, !q, !mask) -> !q
  return %0 : !q
}

// CHECK-LABEL: @f64_is_left_alone
// CHECK-NEXT: prim.matmul %arg0, %arg0
func.func @f64_is_left_alone(%d: !d) -> !d {
  %0 = prim.matmul %d, %d : (!d, !d) -> !d
  return %0 : !d
}
