// RUN: ingot-opt --decompose --verify-diagnostics %s

!x = !prim.tensor<[2, 4, 4], f32>
!n = !prim.tensor<["s0{2..9}", "s0{2..9}"], f32>

func.func @all_in_one_run(%x: !x, %n: !n) -> (!x, !x, !x, !n) {
  // expected-error @below {{aten.linalg_matrix_power.default is not supported with}}
  %0 = aten.call "linalg_matrix_power.default"(%x, -2) : (!x) -> !x
  // expected-error @below {{aten.softmax.int is not supported where 'dim' is 3 and the rank is 3}}
  %1 = aten.call "softmax.int"(%0, 3) : (!x) -> !x
  // expected-error @below {{give the shape [2, 4] and the archive declares [2, 4, 4]}}
  %2 = aten.call "sum.dim_IntList"(%x, [1]) : (!x) -> !x
  // expected-error @below {{aten.linalg_inv.default is not supported with a matrix whose order is dynamic}}
  %3 = aten.call "linalg_inv.default"(%n) : (!n) -> !n
  return %0, %1, %2, %3 : !x, !x, !x, !n
}
