// RUN: ingot-opt --expand-composites --split-input-file --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s --implicit-check-not=prim.softmax \
// RUN:   --implicit-check-not=prim.norm --implicit-check-not=prim.argsort \
// RUN:   --implicit-check-not=prim.conv --implicit-check-not=prim.attention \
// RUN:   --implicit-check-not=prim.grouped_matmul

!x = !prim.tensor<[4, "s0{2..512}"], f32>

// CHECK-LABEL: @softmax_subtracts_the_maximum
// CHECK: prim.reduce max %arg0 {{.*}} loc("softmax")
// CHECK: %[[SHIFTED:.*]] = prim.map sub %arg0
// CHECK: %[[EXP:.*]] = prim.map exp %[[SHIFTED]] {{.*}} loc("softmax")
// CHECK: prim.reduce sum %[[EXP]] {{.*}} loc("softmax")
func.func @softmax_subtracts_the_maximum(%x: !x) -> !x {
  %0 = prim.softmax %x : (!x) -> !x loc("softmax")
  return %0 : !x
}

// CHECK-LABEL: @the_variance_is_of_the_centered_values
// CHECK: prim.iota <"s0{2..512}">
// CHECK: %[[CENTERED:.*]] = prim.map sub %arg0
// CHECK: %[[SQUARES:.*]] = prim.map mul %[[CENTERED]], %[[CENTERED]]
// CHECK: prim.reduce sum %[[SQUARES]]
// CHECK: prim.map rsqrt
func.func @the_variance_is_of_the_centered_values(%x: !x) -> !x {
  %0 = prim.norm %x {centered, epsilon = 1.0e-5} : (!x) -> !x
  return %0 : !x
}

// CHECK-LABEL: @the_first_of_a_sort
// CHECK: return %{{.*}} : !prim.tensor<[4, 2], i64>
func.func @the_first_of_a_sort(%x: !x) -> !prim.tensor<[4, 2], i64> {
  %0 = prim.argsort %x : (!x) -> !prim.tensor<[4, 2], i64>
  return %0 : !prim.tensor<[4, 2], i64>
}

!long = !prim.tensor<[2, 1000000], bf16>
!many = !prim.tensor<[4096, 1000000], bf16>

// CHECK-LABEL: @few_long_rows_split_with_wide_partial_sums
// CHECK: prim.reduce sum {{.*}} -> !prim.tensor<[{{[0-9]+, [0-9]+}}], f32>
// CHECK: prim.reduce sum {{.*}} -> !prim.tensor<[2], f32>
// CHECK-NEXT: prim.cast
func.func @few_long_rows_split_with_wide_partial_sums(%x: !long) -> !prim.tensor<[2], bf16> {
  %0 = prim.reduce sum %x : (!long) -> !prim.tensor<[2], bf16>
  return %0 : !prim.tensor<[2], bf16>
}

// CHECK-LABEL: @many_rows_stay_whole
// CHECK-NEXT: prim.reduce sum %arg0
// CHECK-NEXT: return
func.func @many_rows_stay_whole(%x: !many) -> !prim.tensor<[4096], bf16> {
  %0 = prim.reduce sum %x : (!many) -> !prim.tensor<[4096], bf16>
  return %0 : !prim.tensor<[4096], bf16>
}

!deep = !prim.tensor<["s0{2..512}", 2, 2, 2, 2, 3, 3], f32>

// CHECK-LABEL: @five_batch_axes_become_one
// CHECK: prim.matmul {{.*}} -> !prim.tensor<["16*s0{2..512}", 3, 3], f32>
func.func @five_batch_axes_become_one(%x: !deep) -> !deep {
  %0 = prim.matmul %x, %x : (!deep, !deep) -> !deep
  return %0 : !deep
}

!image = !prim.tensor<["s0{1..8}", 16, 16, 64], bf16>
!filter = !prim.tensor<[64, 3, 3, 64], bf16>
!depthwise = !prim.tensor<[64, 3, 3, 1], bf16>
!features = !prim.tensor<["s0{1..8}", 16, 16, 64], f32>
!q = !prim.tensor<[1, 4, "s0{1..512}", 64], bf16>
!out = !prim.tensor<[1, "s0{1..512}", 4, 64], bf16>

// CHECK-LABEL: @a_convolution_multiplies_patches
// CHECK: prim.pad %arg0
// CHECK: prim.matmul {{.*}} (!prim.tensor<[1, "256*s0{1..8}", 576], bf16>, !prim.tensor<[1, 64, 576], bf16>)
func.func @a_convolution_multiplies_patches(%x: !image, %w: !filter) -> !features {
  %0 = prim.conv %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>,
                         dilation = array<i64: 1, 1>, groups = 1} : (!image, !filter) -> !features
  return %0 : !features
}

// CHECK-LABEL: @a_depthwise_convolution_sums_its_window
// CHECK-NOT: prim.matmul
// CHECK: prim.reduce sum {{.*}}, 9], f32>) ->
func.func @a_depthwise_convolution_sums_its_window(%x: !image, %w: !depthwise) -> !features {
  %0 = prim.conv %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>,
                         dilation = array<i64: 1, 1>, groups = 64} : (!image, !depthwise) -> !features
  return %0 : !features
}

// CHECK-LABEL: @attention_on_a_cpu_is_two_products
// CHECK: prim.matmul
// CHECK: prim.map le
// CHECK: prim.reduce max
// CHECK: prim.matmul
func.func @attention_on_a_cpu_is_two_products(%q: !q) -> !out {
  %0 = prim.attention %q, %q, %q {causal, scale = 0.125} : (!q, !q, !q) -> !out
  return %0 : !out
}

!rows = !prim.tensor<[32, 64], bf16>
!experts = !prim.tensor<[4, 64, 64], bf16>
!ends = !prim.tensor<[4], i32>

// CHECK-LABEL: @groups_on_a_cpu_look_up_their_weights
// CHECK: prim.gather %arg1
func.func @groups_on_a_cpu_look_up_their_weights(%x: !rows, %w: !experts, %ends: !ends) -> !prim.tensor<[32, 64], f32> {
  %0 = prim.grouped_matmul %x, %w ends %ends : (!rows, !experts, !ends) -> !prim.tensor<[32, 64], f32>
  return %0 : !prim.tensor<[32, 64], f32>
}

// -----

!image = !prim.tensor<["s0{1..8}", 16, 16, 64], bf16>
!filter = !prim.tensor<[64, 3, 3, 64], bf16>
!features = !prim.tensor<["s0{1..8}", 16, 16, 64], f32>
!q = !prim.tensor<[1, 4, "s0{1..512}", 64], bf16>
!out = !prim.tensor<[1, "s0{1..512}", 4, 64], bf16>
!wide = !prim.tensor<[1, 4, 4, 64], f64>

module attributes {ingot.target = "sm_90a"} {
  // CHECK-LABEL: @what_a_kernel_takes_stays
  // CHECK-NEXT: prim.conv
  // CHECK-NEXT: prim.attention
  func.func @what_a_kernel_takes_stays(%x: !image, %w: !filter, %q: !q) -> (!features, !out) {
    %0 = prim.conv %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>,
                           dilation = array<i64: 1, 1>, groups = 1} : (!image, !filter) -> !features
    %1 = prim.attention %q, %q, %q {causal, scale = 0.125} : (!q, !q, !q) -> !out
    return %0, %1 : !features, !out
  }

  // CHECK-LABEL: @no_kernel_attends_in_f64
  // CHECK-COUNT-2: prim.matmul
  func.func @no_kernel_attends_in_f64(%q: !wide) -> !wide {
    %0 = prim.attention %q, %q, %q {scale = 0.125} : (!wide, !wide, !wide) -> !wide
    return %0 : !wide
  }
}
