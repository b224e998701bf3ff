// RUN: ingot-opt %s --plan-memory | FileCheck %s

// A buffer's memory is reused once its last reader has run, and sizes round up to 256.
// CHECK-LABEL: plan.entry @chain
// CHECK:      plan.slice 0 to 1024
// CHECK-NEXT: plan.slice 1024 to 1536
// CHECK-NEXT: plan.slice 0 to 768
plan.entry @chain {
  %a = plan.alloc <1000>
  %b = plan.alloc <512>
  %c = plan.alloc <768>
  plan.copy %a to %b bytes <4>
  plan.copy %b to %c bytes <4>
}

// Life begins at the first use, not at the allocation. What nothing uses takes no memory.
// CHECK-LABEL: plan.entry @late
// CHECK:      plan.input
// CHECK-NEXT: plan.slice 0 to 256
// CHECK-NEXT: plan.slice 0 to 256
// CHECK-NEXT: plan.copy
plan.entry @late {
  %x = plan.input 0 "x" : !prim.tensor<[], f32>
  %a = plan.alloc <256>
  %b = plan.alloc <256>
  %unused = plan.alloc <4096>
  plan.copy %x to %a bytes <4>
  plan.copy %x to %b bytes <4>
}

// A buffer lives until the launch that takes its descriptor.
// CHECK-LABEL: plan.entry @descriptor
// CHECK:      plan.slice 0 to 512
// CHECK-NEXT: plan.slice 512 to 768
plan.entry @descriptor {
  %x = plan.input 0 "x" : !prim.tensor<[], f32>
  %a = plan.alloc <512>
  %b = plan.alloc <256>
  %map = plan.tensor_map %a at <0> sizes <[128]> strides <[]> box [32] swizzle 0 : f32
  plan.copy %x to %a bytes <4>
  plan.copy %x to %b bytes <4>
  plan.launch "loop" "k" = "k"(%map : !plan.descriptor) sizes <[]> over #plan.grid<[1, 1, 1] threads 32>
}

// Dynamic sizes are packed at typical values, whatever they are multiples of.
// CHECK-LABEL: plan.entry @symbolic
// CHECK:      plan.slice 0 to 262144 bytes <"1024*s0{{[^"*]*}}">
// CHECK-NEXT: plan.slice 1025024 to 1156096 bytes <"512*s0{{[^"*]*}}">
// CHECK-NEXT: plan.slice 0 to 1025024 bytes <"4004*s0{{[^"*]*}}">
// CHECK-NEXT: plan.slice 33554432 to 33555456 bytes <"4*s0{{[^"*]*}}">
// CHECK-NEXT: plan.slice 0 to 33554432 bytes <"512*s0{{[^"*]*}}*s0{{[^"*]*}}">
plan.entry @symbolic {
  %a = plan.alloc <"1024*s0">
  %b = plan.alloc <"512*s0">
  %c = plan.alloc <"4004*s0">
  %d = plan.alloc <"4*s0">
  %e = plan.alloc <"512*s0*s0">
  plan.copy %a to %b bytes <4>
  plan.copy %b to %c bytes <4>
  plan.copy %d to %e bytes <4>
}

// A loop fills %rows a part at a time, so its earlier launches must not use that memory.
// CHECK-LABEL: plan.entry @filled_by_a_loop
// CHECK:      plan.slice 0 to 512
// CHECK-NEXT: plan.slice 512 to 768
plan.entry @filled_by_a_loop {
  %x = plan.input 0 "x" : !prim.tensor<[], f32>
  %rows = plan.alloc <512>
  %step = plan.alloc <256>
  plan.label 0
  plan.count <4> then 1
  plan.copy %x to %step bytes <4>
  plan.copy %x to %rows bytes <4>
  plan.jump 0
  plan.label 1
  plan.copy %rows to %x bytes <4>
}

// Every iteration of the outer loop reads %weights again.
// CHECK-LABEL: plan.entry @read_by_an_inner_loop
// CHECK:      plan.slice 0 to 512
// CHECK-NEXT: plan.slice 512 to 768
plan.entry @read_by_an_inner_loop {
  %x = plan.input 0 "x" : !prim.tensor<[], f32>
  %weights = plan.alloc <512>
  %step = plan.alloc <256>
  plan.copy %x to %weights bytes <4>
  plan.label 0
  plan.count <4> then 1
  plan.label 2
  plan.count <4> then 3
  plan.copy %weights to %x bytes <4>
  plan.jump 2
  plan.label 3
  plan.copy %x to %step bytes <4>
  plan.jump 0
  plan.label 1
}
