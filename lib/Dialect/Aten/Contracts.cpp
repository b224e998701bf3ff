#include "ingot/Dialect/Aten/Contracts.h"

#include "ingot/Dialect/Aten/OperatorNames.h"
#include "ingot/Dialect/Aten/Steering.h"
#include "ingot/Dialect/Prim/Expectations.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace ingot::aten {
namespace {

struct Ranks {
  const char *names, *terms;
};

constexpr Ranks kRanks[] = {
#define RANKS(names, terms) {names, terms},
#include "Ranks.def"
#undef RANKS
};

const ByOperatorName<Ranks> &ranksByName() {
  static const ByOperatorName<Ranks> table({ArrayRef<Ranks>(kRanks)});
  return table;
}

/// The ranks that a term of Ranks.def allows.
sym::Range parseTerm(StringRef term, int64_t r) {
  int64_t least = r, offset = 0, most = 0;
  if (term.consume_front("r")) {
    if (term.size() > 1 && !term.drop_front().getAsInteger(10, offset))
      least += term[0] == '+' ? offset : -offset;
    return {least, term == "+" ? sym::kUnbounded : least};
  }
  if (term.consumeInteger(10, least))
    return {};
  if (term == "+")
    return {least, sym::kUnbounded};
  return {least, term.substr(1).getAsInteger(10, most) ? least : most};
}

std::string spell(sym::Range range) {
  if (range.min == range.max)
    return std::to_string(range.min);
  if (range.max == sym::kUnbounded)
    return "at least " + std::to_string(range.min);
  return "between " + std::to_string(range.min) + " and " + std::to_string(range.max);
}

/// PyTorch gives a name one meaning throughout, but for the exceptions here.
std::optional<sym::Range> allowedIntegers(const Operator &op, StringRef name) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (name == "stride" && (op.family == "Views" || op.family == "Creation"))
    return sym::Range{};
  if (name == "padding" && op.family == "Movement")
    return std::nullopt;
  return llvm::StringSwitch<std::optional<sym::Range>>(name)
      .Cases({"stride", "dilation", "kernel_size", "groups", "group", "num_groups", "num_head",
              "num_heads", "num_layers", "num_chunks", "upscale_factor", "downscale_factor", "p"},
             sym::Range{1, kLargest})
      .Cases({"step", "chunks", "sections", "ind"}, sym::Range{1, sym::kUnbounded})
      .Cases({"padding", "output_padding"}, sym::Range{0, kLargest})
      .Cases({"storage_offset", "repeats", "row", "col"}, sym::Range{0, prim::kMostElements})
      .Cases({"reduction", "mode", "interpolation_mode", "padding_mode"}, sym::Range{0, 2})
      .Default(std::nullopt);
}

/// Separated by spaces; empty if any string will do.
StringRef allowedStrings(StringRef name) {
  return llvm::StringSwitch<StringRef>(name)
      .Case("approximate", "none tanh")
      .Case("indexing", "ij xy")
      .Case("mode", "constant reflect replicate circular")
      .Case("ord", "fro nuc")
      .Case("padding", "valid same")
      .Case("reduce", "sum add prod multiply mean amax max amin min")
      .Case("rounding_mode", "trunc floor")
      .Case("side", "left right")
      .Default("");
}

prim::TensorType valueTypeOf(Value tensor) {
  auto reference = dyn_cast<TensorType>(tensor.getType());
  return reference ? reference.getValueType() : prim::typeOf(tensor);
}

/// Does not make a value type, which an impossible shape cannot have.
prim::Sizes shapeOf(Value tensor) {
  auto reference = dyn_cast<TensorType>(tensor.getType());
  return reference ? reference.getShape() : prim::shapeOf(tensor);
}

/// Whether `sizes` may be the last of `shape`. -1 leaves one for the operator to find.
bool mayEnd(prim::Sizes shape, prim::Sizes sizes) {
  return llvm::equal(shape.take_back(sizes.size()), sizes, [](sym::Expr actual, sym::Expr asked) {
    return asked == -1 || sym::isEqual(actual, asked) != 0;
  });
}

class Checker {
public:
  explicit Checker(CallOp call)
      : call(call), op(call.getOperator()), row(op.functional ? *op.functional : op) {}

  LogicalResult run() {
    for (Value tensor : llvm::concat<Value>(call.getInputs(), ValueRange(call.getOutputs())))
      if (!prim::isPossibleShape(shapeOf(tensor)))
        return fail("has a tensor of the shape " + prim::spell(shapeOf(tensor)) +
                    ", which is negative or too large");
    if (op.family == kDeclaredFamily || op.family == "Internal")
      return success();
    for (auto [position, parameter] : llvm::enumerate(op.schema.arguments)) {
      Argument argument = call.arg(static_cast<unsigned>(position));
      if (!argument.isNone() &&
          (failed(checkTensors(parameter, argument, position == 0)) ||
           failed(checkValues(parameter, argument)) || failed(checkResult(parameter, argument))))
        return failure();
    }
    return checkRanks();
  }

private:
  LogicalResult fail(const Twine &what) {
    SmallVector<Origin> origins = getOrigins(call.getLoc());
    std::string place = origins.empty() ? "" : (" (at " + origins[0].node + ")").str();
    return emitError(call.getLoc(), op.schema.qualifiedName() + " " + what + place);
  }

  LogicalResult checkTensors(const Parameter &parameter, Argument argument, bool first) {
    if (parameter.kind != ValueKind::Tensor)
      return success();
    // Only a formula can take a number in the place of a tensor, or `copy` as its source.
    bool needsStorage = row.role == Role::Copy || row.trait == Trait::UpdatesRunningStats
                            ? first
                            : row.role != Role::Functional;
    if (!parameter.list && needsStorage && !argument.tensor())
      return fail("needs '" + parameter.name + "' to be a tensor");
    size_t count = argument.elements().size();
    if (parameter.list && op.role == Role::View && count != call->getNumResults())
      return fail("needs a result for each of '" + parameter.name + "'");
    if (count == 0 && row.role == Role::Functional && row.schema.baseName() != "block_diag")
      return fail("needs at least one tensor in '" + parameter.name + "'");
    return success();
  }

  LogicalResult checkValues(const Parameter &parameter, Argument argument) {
    if (argument.isString()) {
      StringRef allowed = allowedStrings(parameter.name);
      if (allowed.empty() || llvm::is_contained(llvm::split(allowed, ' '), argument.string()))
        return success();
      return fail("needs '" + parameter.name + "' to be one of: " + allowed);
    }
    std::optional<sym::Range> allowed =
        parameter.kind == ValueKind::Int ? allowedIntegers(op, parameter.name) : std::nullopt;
    if (!allowed)
      return success();
    for (Argument element : argument.elements()) {
      if (element.tensor())
        continue;
      sym::Range given = element.expr().range();
      if (given.max < allowed->min || given.min > allowed->max)
        return fail("needs '" + parameter.name + "' to be " + spell(*allowed) + ", not " +
                    element.expr().str());
    }
    return success();
  }

  /// The passes take a result's type as recorded, so an argument that states it must agree.
  LogicalResult checkResult(const Parameter &parameter, Argument argument) {
    StringRef name = parameter.name;
    if (name == "normalized_shape") {
      Value input = call.arg("input").tensor();
      if (input && !argument.elements().empty() && mayEnd(shapeOf(input), argument.exprs()))
        return success();
      return fail("needs 'normalized_shape' to be the last sizes of 'input'");
    }
    if (call->getNumResults() == 0)
      return success();
    Value result = call->getResult(0);
    if (name == "dtype" && row.role == Role::Functional &&
        argument.dtype() != valueTypeOf(result).getDType())
      return fail("asks for " + dtypeName(argument.dtype()) + ", but its result is " +
                  dtypeName(valueTypeOf(result).getDType()));

    StringRef base = row.schema.baseName();
    if (name == "self" && argument.tensor() &&
        (base.ends_with("_like") || base == "fill" || base == "zero"))
      return checkShape(name, shapeOf(argument.tensor()), shapeOf(result).size());

    bool whole = parameter.list && (name == "size" || name == "shape") &&
                 op.role != Role::Scatter && row.family != "Resampling";
    bool trailing =
        parameter.list
            ? name == "output_size"
            : llvm::is_contained({"steps", "window_length", "bins", "num_samples", "num_classes"},
                                 name);
    if (!whole && !trailing)
      return success();
    sym::Shape asked = argument.exprs();
    size_t length = parameter.length ? parameter.length : asked.size();
    return checkShape(name, asked, whole ? shapeOf(result).size() : length);
  }

  /// `asked` must be the last `length` sizes of the result.
  LogicalResult checkShape(StringRef name, prim::Sizes asked, size_t length) {
    prim::Sizes shape = shapeOf(call->getResult(0));
    if (asked.size() == length && mayEnd(shape, asked))
      return success();
    return fail("has " + prim::spell(asked) + " for '" + name + "', but its result is " +
                prim::spell(shape));
  }

  /// Eager may not look at the rank of an empty tensor, and no lowering runs for such a call.
  bool isIdle() {
    auto isEmpty = [](Value tensor) { return llvm::is_contained(shapeOf(tensor), sym::Expr(0)); };
    return row.role == Role::Functional && !mayDefineSize(row) && !call.getInputs().empty() &&
           isEmpty(call.getInputs()[0]) && llvm::all_of(call.getOutputs(), isEmpty);
  }

  LogicalResult checkRanks() {
    const Ranks *ranks = ranksByName().lookup(row.name());
    if (!ranks || isIdle())
      return success();
    auto [terms, resultTerm] = StringRef(ranks->terms).split("->");
    std::optional<int64_t> r;
    auto check = [&](StringRef term, Value tensor, const Twine &name) {
      int64_t rank = tensor ? std::ssize(shapeOf(tensor)) : 0;
      if (!r && term != "*")
        r = rank;
      sym::Range allowed = parseTerm(term, r.value_or(0));
      if (rank >= allowed.min && rank <= allowed.max)
        return success();
      return fail("needs the rank of " + name + " to be " + spell(allowed) + ", not " +
                  Twine(rank));
    };
    for (auto [position, parameter] : llvm::enumerate(row.schema.arguments)) {
      if (parameter.kind != ValueKind::Tensor)
        continue;
      StringRef term;
      std::tie(term, terms) = terms.ltrim().split(' ');
      for (Argument element : call.arg(static_cast<unsigned>(position)).elements())
        if (failed(check(term, element.tensor(), "'" + parameter.name + "'")))
          return failure();
    }
    return check(resultTerm.trim(), call->getResult(0), "its result");
  }

  CallOp call;
  const Operator &op;
  /// The functional form of an in-place or `out=` operator.
  const Operator &row;
};

} // namespace

LogicalResult verifyContract(CallOp call) { return Checker(call).run(); }

std::vector<std::string> findContractMismatches() {
  std::vector<std::string> problems;
  for (auto [name, ranks] : ranksByName().entries())
    if ((!lookupOperator(name) && lookupOverloads(name).empty()) ||
        ranksByName().lookup(name) != ranks)
      problems.push_back(name.str() + " has ranks but no row, or has them twice");
  return problems;
}

LogicalResult requireOfSizes(CallOp call, sym::Expr holds, const Twine &what) {
  if (holds == 1)
    return success();
  std::string text = (call.getOperator().schema.qualifiedName() + " needs " + what).str();
  if (holds == 0)
    return emitError(call.getLoc(), text);
  SmallVector<Origin> origins = getOrigins(call.getLoc());
  if (!origins.empty() && !origins[0].file.empty())
    text += " (" + origins[0].source() + ")";
  addGuard(call->getParentOp(), holds, text);
  return success();
}

} // namespace ingot::aten
