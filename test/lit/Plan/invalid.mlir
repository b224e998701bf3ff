// RUN: ingot-opt %s --split-input-file --verify-diagnostics

plan.entry @overlap {
  // expected-note @below {{that slice is 0 to 512}}
  %a = plan.slice 0 to 512 bytes <"s0">
  // expected-error @below {{overlaps a slice that is live at the same time}}
  %b = plan.slice 256 to 768 bytes <"s0">
  plan.copy %a to %b bytes <4>
}

// -----

plan.entry @overlap_through_descriptor {
  %x = plan.input 0 "x" : !prim.tensor<[], f32>
  // expected-note @below {{that slice is 0 to 256}}
  %a = plan.slice 0 to 256
  // expected-error @below {{overlaps a slice that is live at the same time}}
  %b = plan.slice 0 to 256
  %map = plan.tensor_map %a at <0> sizes <[64]> strides <[]> box [32] swizzle 0 : f32
  plan.copy %x to %a bytes <4>
  plan.copy %x to %b bytes <4>
  plan.launch "loop" "k" = "k"(%map : !plan.descriptor) sizes <[]> over #plan.grid<[1, 1, 1] threads 32>
}

// -----

plan.entry @misaligned {
  // expected-error @below {{must begin and end at multiples of 256}}
  %a = plan.slice 16 to 512
}

// -----

plan.entry @missing_input {
  // expected-error @below {{has index 1, expected 0}}
  %x = plan.input 1 "x" : !prim.tensor<[], f32>
}

// -----

plan.entry @order {
  // expected-error @below {{not a permutation of its 2 axes}}
  %x = plan.input 0 "x" order [1, 1] : !prim.tensor<[2, 2], f32>
}

// -----

plan.entry @global {
  // expected-error @below {{@absent is not a prim.global}}
  %w = plan.global @absent
}

// -----

// expected-error @below {{has a guard without an expression `holds` and a string `text`}}
plan.entry @guard attributes {guards = [{text = "x"}]} {
  %fault = plan.fault
}

// -----

plan.entry @wide_box {
  %a = plan.alloc <65536>
  // expected-error @below {{a box row must be a multiple of 16 bytes within the swizzle, got 256}}
  %map = plan.tensor_map %a at <0> sizes <[64, 64]> strides <[256]> box [64, 8] swizzle 128 : f32
}

// -----

plan.entry @stride {
  %a = plan.alloc <65536>
  // expected-error @below {{offset and strides must be multiples of 16 bytes}}
  %map = plan.tensor_map %a at <0> sizes <[63, 64]> strides <[252]> box [32, 8] swizzle 128 : f32
}

// -----

plan.entry @descriptor_on_cpu {
  %a = plan.alloc <256>
  %map = plan.tensor_map %a at <0> sizes <[64]> strides <[]> box [32] swizzle 0 : f32
  // expected-error @below {{passes a descriptor to a CPU kernel}}
  plan.launch "loop" "k" = "k"(%map : !plan.descriptor) sizes <[]> over #plan.tasks<1 grain 1>
}

// -----

plan.entry @cluster {
  // expected-error @below {{3 blocks do not form whole clusters of 2}}
  plan.launch "loop" "k" = "k"() sizes <[]> over #plan.grid<[3, 1, 1] threads 32 cluster 2>
}

// -----

plan.entry @symbol {
  // expected-error @below {{'a.b' is not a C identifier}}
  plan.launch "loop" "k" = "a.b"() sizes <[]> over #plan.tasks<1 grain 1>
}

// -----

plan.entry @gemm {
  %a = plan.alloc <256>
  // expected-error @below {{operands must accumulate in one type}}
  plan.gemm "g" <[2, 2, 2]> %a <f32 at 0 strides [2, 1]>, %a <i32 at 0 strides [2, 1]> then "e"() sizes <[]>
}

// -----

plan.entry @alternatives {
  plan.launch "gemm" "k" = "k"() sizes <[]> over #plan.grid<[1, 1, 1] threads 32> as <"a" for "p", 0 of 2>
  // expected-error @below {{breaks the sequence of a launch's alternatives}}
  plan.launch "loop" "other" = "other"() sizes <[]> over #plan.grid<[1, 1, 1] threads 32>
}
