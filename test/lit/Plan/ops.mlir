// RUN: ingot-opt %s | ingot-opt | FileCheck %s

prim.global @w : !prim.tensor<[64, 64], bf16>

// CHECK-LABEL: plan.entry @cuda attributes {calling = "{}", guards = [
plan.entry @cuda attributes {calling = "{}", guards = [{holds = #prim.expr<"s0{1..8} % 2">, text = "odd"}]} {
  // CHECK: plan.input 0 "x" order [1, 0] written : !prim.tensor<["s0{1..8}", 64], bf16>
  %x = plan.input 0 "x" order [1, 0] written : !prim.tensor<["s0{1..8}", 64], bf16>
  %out = plan.output 0 : !prim.tensor<[], f32>
  %w = plan.global @w
  %fault = plan.fault
  // CHECK: plan.tensor_map %{{.}} at <16> sizes <[56, 64]> strides <[128]> box [64, 8] swizzle 128 : bf16
  %map = plan.tensor_map %w at <16> sizes <[56, 64]> strides <[128]> box [64, 8] swizzle 128 : bf16
  // CHECK: over #plan.grid<[4, "s0{1..8}", 1] threads 384 shared 1024 cluster 2 per_processor 1>
  plan.launch "gemm" "gemm_bias" = "k0"(%map, %fault : !plan.descriptor, !plan.buffer) sizes <["s0{1..8}"]>
      over #plan.grid<[4, "s0{1..8}", 1] threads 384 shared 1024 cluster 2 per_processor 1>
}

// CHECK-LABEL: plan.entry @cpu
plan.entry @cpu {
  %w = plan.global @w
  // CHECK: plan.slice 256 to 512{{$}}
  %c = plan.slice 256 to 512
  // CHECK: plan.gemm "gemm" <[2, 2, 64]> %0 <bf16 at 0 strides [64, 1]>, %0 <bf16 at 128 strides [64, 1]> then "e0"(%1)
  plan.gemm "gemm" <[2, 2, 64]> %w <bf16 at 0 strides [64, 1]>, %w <bf16 at 128 strides [64, 1]>
      then "e0"(%c) sizes <[]>
  // CHECK: plan.launch "loop" "fill" = "k0"() sizes <[]> over #plan.tasks<8 grain 2>
  plan.launch "loop" "fill" = "k0"() sizes <[]> over #plan.tasks<8 grain 2>
}
