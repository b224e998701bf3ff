// RUN: ingot-opt --expand-composites %s | FileCheck %s

!x = !prim.tensor<[2], f32>
!all = !prim.tensor<[132], f32>

// CHECK: %[[FIRST:.*]] = prim.pack {{.*}} -> !prim.tensor<[128], f32>
// CHECK: %[[REST:.*]] = prim.pack {{.*}} -> !prim.tensor<[4], f32>
// CHECK: prim.concat %[[FIRST]], %[[REST]] along 0
func.func @in_runs_of_64(%x: !x) -> !all {
  %0 = prim.concat
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x along 0 : (
    !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x,
    !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x,
    !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x, !x) -> !all
  return %0 : !all
}
