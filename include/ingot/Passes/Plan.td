// The passes that end in the plan dialect.

#ifndef INGOT_PASSES_PLAN_TD
#define INGOT_PASSES_PLAN_TD

include "mlir/Pass/PassBase.td"

def PlanLaunches : Pass<"plan-launches", "::mlir::ModuleOp"> {
  let summary = "Give every tensor a buffer, and turn calls into launches";
  let description = [{
    Needs scheduled functions. Guarantees that each public function is now a `plan.entry`. A kernel
    stores straight into an output, or into the state or input that its result is written to if
    nothing still needs the old value; otherwise a `plan.copy` follows. A scatter updates its
    destination in place under the same condition. Numerics are unchanged.

    A private function is planned in the place of the branch or loop that calls it, between jumps. A
    guard that mentions a size from data becomes a `plan.check`, right after that size is fetched.

    A cache that is read, scattered into and written back becomes one `plan.global` that a launch
    updates.
  }];
  let dependentDialects = ["::ingot::plan::PlanDialect"];
}

def PlanMemory : Pass<"plan-memory", "::mlir::ModuleOp"> {
  let summary = "Place every allocation in the workspace, reusing memory by liveness";
  let description = [{
    Needs entries that have `plan.alloc`s and no `plan.slice`s yet. Guarantees that no `plan.alloc`
    is left, and that slices which are live together do not overlap at any size. Numerics are
    unchanged.

    Dynamic sizes are packed at typical values. That fixes the order of the slices, from which their
    places follow at any size, so no symbol needs an upper bound.

    ```mlir
    %a = plan.alloc #prim.expr<"1024*s0">   // launches 0 and 1
    %b = plan.alloc #prim.expr<"512*s0">    // launches 1 and 2
    %c = plan.alloc #prim.expr<"768*s0">    // launches 2 and 3
    ```

    becomes

    ```mlir
    %a = plan.slice 0 to 262144 bytes <"1024*s0">
    %b = plan.slice 262144 to 393216 bytes <"512*s0">
    %c = plan.slice 0 to 196608 bytes <"768*s0">
    ```
  }];
  let dependentDialects = ["::ingot::plan::PlanDialect"];
}

#endif
