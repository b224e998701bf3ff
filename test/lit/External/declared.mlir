// RUN: ingot-opt %s --purify-declared | FileCheck %s --check-prefix=PURE
// RUN: ingot-opt %s --purify-declared --functionalize --lower-declared --simplify | FileCheck %s

!t = !aten.tensor<[4], f32>

module attributes {ingot.mesh = [{name = "tp", size = 2}]} {
  // PURE:      %[[BOTH:.*]]:2 = aten.call "_c10d_functional::all_reduce_.default.pure"(%arg0,
  // PURE-NEXT: aten.call "copy_.default"(%arg0, %[[BOTH]]#1, false)

  // An unused collective stays, and a maximum is taken of what is gathered.
  // CHECK:      %[[SUM:.*]] = prim.extern "all_reduce" = "ingot_mesh_all_reduce"(%arg0) {{.*}}sequence = 0
  // CHECK-NEXT: prim.extern "all_gather" {{.*}}(%[[SUM]]) {{.*}}sequence = 1{{.*}} -> !prim.tensor<[2, 4], f32>
  // CHECK-NEXT: prim.write %[[SUM]] to %arg0
  func.func @forward(%x: !t) {
    %same = aten.call "_c10d_functional::all_reduce_.default"(%x, "sum", "0") : (!t) -> !t
    %unused = aten.call "_c10d_functional::all_reduce.default"(%x, "max", "0") : (!t) -> !t
    return
  }
}
