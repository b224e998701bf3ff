// RUN: ingot-opt %s --cpu-lower-kernels --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: llvm.func internal @copy.body(
// CHECK-SAME:    %[[FROM:.*]]: !llvm.ptr {llvm.noalias}, %[[TO:.*]]: !llvm.ptr {llvm.noalias},
// CHECK-SAME:    %[[S0:.*]]: i64, %[[BEGIN:.*]]: i64, %[[END:.*]]: i64)
// CHECK:         scf.for %[[TASK:.*]] = %[[BEGIN]] to %[[END]]
// CHECK:           %[[AT:.*]] = arith.muli %[[S0]], %[[TASK]] overflow<nsw>
// CHECK:           llvm.getelementptr inbounds %[[FROM]][%[[AT]]]
// CHECK:           llvm.load {{.*}} {alignment = 4 : i64} : !llvm.ptr -> vector<8xf32>
// CHECK:           llvm.store
// CHECK:       llvm.func hidden @copy(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64)
// CHECK:         llvm.call @copy.body
kernel.func @copy symbols <["s0"]> constants [] {
^bb0(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.parallel <4> team 1 work <8> {
  ^bb0(%task: i64, %place: i64):
    %at = kernel.index <"s0*i{<4}"> where <["i{<4}"]> = (%task)
    %x = kernel.load %from[%at] : <f32> -> vector<8xf32>
    kernel.store %x, %to[%at] : vector<8xf32> -> <f32>
    kernel.yield
  }
}

// -----

// Only the epilogue is compiled. It loops over the tile that the runtime hands it.
// CHECK-LABEL: llvm.func internal @product.body(
// CHECK-SAME:    %{{[^:]*}}: i64, %[[M0:[^:]*]]: i64, %[[M1:[^:]*]]: i64, %[[N0:[^:]*]]: i64,
// CHECK-SAME:    %[[N1:[^:]*]]: i64, %[[TILE:[^:]*]]: !llvm.ptr {llvm.noalias}, %{{[^:]*}}: i64)
// CHECK:         scf.for %{{.*}} = %[[M0]] to %[[M1]]
// CHECK:           scf.for %{{.*}} = %[[N0]] to %[[N1]] step %c8
// CHECK:             llvm.getelementptr inbounds %[[TILE]]
kernel.func @product symbols <[]> constants [] {
^bb0(%a: !kernel.buffer<f32>, %b: !kernel.buffer<f32>, %c: !kernel.buffer<f32>):
  kernel.gemm <[1, 16, 4]> %a <[4, 1, 0]>, %b <[4, 1, 0]> {dtype = f32, width = 8 : i64}
      : !kernel.buffer<f32>, !kernel.buffer<f32> {
  ^bb0(%batch: i64, %m: i64, %n: i64, %sums: vector<8xf32>):
    kernel.store %sums, %c[%n] : vector<8xf32> -> <f32>
    kernel.yield
  }
}

// -----

kernel.func @team symbols <[]> constants [] {
  // expected-error @below {{is scheduled for a GPU}}
  kernel.parallel <4> team 32 work <8> {
  ^bb0(%task: i64, %place: i64):
    kernel.yield
  }
}
