// RUN: ingot-opt %s --cpu-lower-kernels --cpu-expand-math | FileCheck %s
// RUN: ingot-opt %s --cpu-lower-kernels --cpu-expand-math --cpu-convert-to-llvm \
// RUN:   | FileCheck %s --check-prefix=LLVM --implicit-check-not="{{(arith|math|scf|vector)[.]}}"

// CHECK-LABEL:   llvm.func internal @functions.body
// CHECK-NOT:       {{math.exp|llvm.call|afn}}
// CHECK:           math.sqrt %{{[^ ]*}} : vector<2xf32>
// CHECK-COUNT-2:   llvm.call @sinf
// CHECK:           vector.from_elements
// LLVM:            llvm.intr.fma
kernel.func @functions symbols <[]> constants [] {
^bb0(%data: !kernel.buffer<f32>):
  kernel.parallel <1> team 1 work <2> {
  ^bb0(%task: i64, %place: i64):
    %x = kernel.load %data[%task] : <f32> -> vector<2xf32>
    %exp = math.exp %x fastmath<afn> : vector<2xf32>
    %root = math.sqrt %exp fastmath<afn> : vector<2xf32>
    %y = math.sin %root : vector<2xf32>
    kernel.store %y, %data[%task] : vector<2xf32> -> <f32>
    kernel.yield
  }
}

// CHECK-LABEL: llvm.func internal @halves.body
// CHECK-NOT:     bf16
// CHECK:         arith.constant 16256 : i16
// CHECK-NOT:     bf16
// CHECK:         llvm.return
kernel.func @halves symbols <[]> constants [] {
^bb0(%data: !kernel.buffer<bf16>):
  kernel.parallel <2> team 1 work <1> {
  ^bb0(%task: i64, %place: i64):
    %first = arith.cmpi eq, %task, %place : i64
    %y = scf.if %first -> bf16 {
      %one = arith.constant 1.0 : bf16
      scf.yield %one : bf16
    } else {
      %x = kernel.load %data[%task] : <bf16> -> bf16
      %wide = arith.extf %x : bf16 to f32
      %square = arith.mulf %wide, %wide : f32
      %rounded = arith.truncf %square : f32 to bf16
      scf.yield %rounded : bf16
    }
    kernel.store %y, %data[%task] : bf16 -> <bf16>
    kernel.yield
  }
}
