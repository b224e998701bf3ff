// RUN: ingot-opt %s --place | FileCheck %s

module attributes {
  ingot.mesh = [{name = "dp", size = 2}, {name = "tp", size = 2}],
  ingot.shard_plan = {placements = {"*p" = ["", "colwise"], x = ["Shard(-2)", ""],
                                    up = ["Replicate", ""]}, local = ["x"]}
} {
  // The weight is stored with its inputs first, so its columns are axis 1.
  // CHECK: prim.global @w {{.*}}ingot.placement = ["", "Blocks(1)"]
  prim.global @w : !prim.tensor<[4, 8], f32> {tensors = [
    {name = "block.up.weight", sizes = array<i64: 4, 8>, strides = array<i64: 8, 1>, offset = 0}]}

  // CHECK:      @forward({{.*}}ingot.local, ingot.name = "x", ingot.placement = ["Shard(0)", ""]
  // CHECK:      %[[Y:.*]] = prim.matmul
  // CHECK-NEXT: %[[MARK:.*]] = prim.pack %[[Y]] {ingot.placement = ["Replicate", ""]}
  // CHECK-NEXT: return %[[MARK]]
  func.func @forward(%x: !prim.tensor<[6, 4], f32> {ingot.name = "x"}) -> !prim.tensor<[6, 8], f32> {
    %w = prim.read @w : !prim.tensor<[4, 8], f32>
    %t = prim.view %w <["d1{<4}", "d0{<8}"]> : (!prim.tensor<[4, 8], f32>) -> !prim.tensor<[8, 4], f32>
    %y = prim.matmul %x, %t : (!prim.tensor<[6, 4], f32>, !prim.tensor<[8, 4], f32>) -> !prim.tensor<[6, 8], f32>
        loc("addmm"("aten.addmm.default"("block.up"("model.py":1:0))))
    return %y : !prim.tensor<[6, 8], f32>
  }
}
