// The passes of `--train`, in the order that they run.

#ifndef INGOT_PASSES_AUTODIFF_TD
#define INGOT_PASSES_AUTODIFF_TD

include "mlir/Pass/PassBase.td"

def MarkDetached : Pass<"mark-detached", "::mlir::ModuleOp"> {
  let summary = "Turn `detach` and `no_grad` into calls that outlast functionalization";
  let description = [{
    Needs functions as the importer makes them. In the one that has `ingot.train`, guarantees that
    whatever eager reads without recording a gradient is read through `detach_copy`, and that a
    write which eager does not record leaves the storage's gradient as it was. Numerics are
    unchanged.

    `d = x.detach(); y = d * w` becomes `d = x.detach(); y = detach_copy(d) * w`.
  }];
}

def AttachGradients : Pass<"attach-gradients", "::mlir::ModuleOp"> {
  let summary = "State the derivative of each operator whose formula would give another than eager's";
  let description = [{
    Needs functional calls. The results of such an operator go through a `prim.detach`, whose
    `like` has eager's derivative: at kinks and ties, where a branch that is not taken overflows,
    and for functions that are computed by series. Numerics of the forward pass are unchanged.

    `y = relu(x)` becomes `detach(y) like where(y <= 0, 0, x)`.
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

def PruneDetached : Pass<"prune-detached", "::mlir::ModuleOp"> {
  let summary = "Remove each `prim.detach` of a value that depends on nothing that is trained";
  let description = [{
    Needs prim functions. Later rewrites can then see through masks and tables that the model
    computes under `no_grad`. Numerics are unchanged.

    `detach(iota) * w` becomes `iota * w`.
  }];
}

def Differentiate : Pass<"differentiate", "::mlir::ModuleOp"> {
  let summary = "Add the backward pass to the function that has `ingot.train`";
  let description = [{
    Needs prim functions. The function gains an argument for the gradient of each output that can
    have one, and a result for the gradient of each trained parameter that is used, and of each
    input that has `ingot.requires_grad`. Each new operation has the origins of the one that it
    differentiates. Guarantees that no `prim.detach` is left, or fails after it has named each
    operator that has no gradient. Softmax and norms are written out, so that the backward pass can
    share their statistics. Numerics of the forward pass are unchanged.

    `(x) -> exp(x)` becomes `(x, g) -> (exp(x), g * exp(x))`.
  }];
  let options = [ListOption<"losses", "losses", "unsigned", "The only outputs that take a gradient">];
}

def SplitTraining : Pass<"split-training", "::mlir::ModuleOp"> {
  let summary = "Cut a differentiated function into `forward` and `backward`";
  let description = [{
    Needs what `differentiate` gives. The function keeps its outputs and all its effects, and also
    returns the saved values. `@backward` takes the inputs, the outputs' gradients and the saved
    values, and returns the gradients. An input or state that is written is saved as it was.

    Without `min-cut`, each operation stays on its side, and whatever the backward pass reads is
    saved. With it, cheap operations are computed again where that saves memory, and a budget or a
    checkpoint extends this to products and attention. A recomputed value may be rounded at other
    places than the first, unless numerics are eager's.

    `(x, g) -> (sin(exp(x)), g * cos(exp(x)) * exp(x))` saves `exp(x)`, or with `min-cut` nothing.
  }];
  let options = [
    Option<"minCut", "min-cut", "bool", "true", "Choose between saving and recomputing">,
    Option<"budget", "budget", "double", "1", "A share of the usual saved bytes, or if above 1, bytes">,
    ListOption<"checkpoint", "checkpoint", "std::string", "Patterns of modules to recompute">];
}

def AddOptimizer : Pass<"add-optimizer", "::mlir::ModuleOp"> {
  let summary = "Add `@step`, which updates the parameters from their gradients";
  let description = [{
    Needs `@backward`. Adds the optimizer's state as globals, all zero at first. It computes in
    f32 as `torch.optim` does, and keeps an f32 master copy of each 16-bit parameter.

    For SGD: `velocity = momentum * velocity + gradient + decay * w; w = w - rate * velocity`.
  }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", "\"sgd\"", "sgd or adamw">,
    ListOption<"noDecay", "no-decay", "std::string", "Patterns of parameters without weight decay">];
}

def PackSaved : Pass<"pack-saved", "::mlir::ModuleOp"> {
  let summary = "Put all saved values in one tensor of bytes";
  let description = [{
    Needs entries whose memory is not yet planned. The saved values become parts of forward's last
    output, which is backward's last input. Kernels store and load them there, so nothing is copied.
    Numerics are unchanged.

    `plan.output 1`, `plan.output 2` become two `plan.offset`s of `plan.output 1 "saved"`.
  }];
}

#endif
