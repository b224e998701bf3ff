// The plan dialect's types and attributes.

#ifndef INGOT_DIALECT_PLAN_TD
#define INGOT_DIALECT_PLAN_TD

include "ingot/Dialect/Prim/Prim.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::ingot::plan";
  let summary = "What the host does for one call: buffers, descriptors and launches, in order";
  let description = [{
    Buffers are untyped addresses on the device. Every expression is of size symbols alone, and
    each symbol can be solved from the shapes of the entry's inputs.
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Plan_Buffer : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "address on the device";
}

def Plan_Descriptor : TypeDef<Plan_Dialect, "Descriptor"> {
  let mnemonic = "descriptor";
  let summary = "TMA descriptor, which a kernel takes by value";
}

def Plan_Tasks : AttrDef<Plan_Dialect, "Tasks"> {
  let mnemonic = "tasks";
  let summary = "how a CPU kernel is spread over threads";
  let description = [{ `grain` is the fewest tasks that are worth a thread. }];
  let parameters = (ins Prim_ExprParameter:$count, Prim_ExprParameter:$grain);
  let assemblyFormat = "`<` custom<Expr>($count) `grain` custom<Expr>($grain) `>`";
}

def Plan_Grid : AttrDef<Plan_Dialect, "Grid"> {
  let mnemonic = "grid";
  let summary = "how a CUDA kernel is launched";
  let description = [{
    `blocks` has three sizes, and `cluster` blocks along the first form a cluster. Unless
    `blocksPerProcessor` is 0, the first size is capped at that many blocks for each SM of the
    device, rounded down to whole clusters.
  }];
  let parameters = (ins Prim_ExprsParameter:$blocks, "int64_t":$threads,
                        DefaultValuedParameter<"int64_t", "0">:$sharedBytes,
                        DefaultValuedParameter<"int64_t", "1">:$cluster,
                        DefaultValuedParameter<"int64_t", "0">:$blocksPerProcessor);
  let assemblyFormat = [{
    `<` custom<Exprs>($blocks) `threads` $threads (`shared` $sharedBytes^)? (`cluster` $cluster^)?
    (`per_processor` $blocksPerProcessor^)? `>`
  }];
  let genVerifyDecl = 1;
}

def Plan_Candidate : AttrDef<Plan_Dialect, "Candidate"> {
  let mnemonic = "candidate";
  let summary = "which schedule of a problem a launch uses";
  let description = [{
    If `count` is more than 1, that many launches in a row are alternatives, numbered by `index`.
    The runtime runs one of them, and the same schedule wherever the problem comes up.
  }];
  let parameters = (ins StringRefParameter<>:$schedule, StringRefParameter<>:$problem,
                        "int64_t":$index, "int64_t":$count);
  let assemblyFormat = "`<` $schedule `for` $problem `,` $index `of` $count `>`";
}

def Plan_Matrix : AttrDef<Plan_Dialect, "Matrix"> {
  let mnemonic = "matrix";
  let summary = "where an operand of plan.gemm lies in its buffer";
  let description = [{ `strides` go with the axes [batch..., row, k]. All count elements. }];
  let parameters = (ins "::mlir::Type":$elementType, Prim_ExprParameter:$offset,
                        Prim_ExprsParameter:$strides);
  let assemblyFormat = [{
    `<` $elementType `at` custom<Expr>($offset) `strides` custom<Exprs>($strides) `>`
  }];
}

#endif
