// `aten.call`: its text form, verifier and effects, all driven by the operator table.

#include "ingot/Dialect/Aten/Contracts.h"
#include "ingot/Dialect/Aten/Steering.h"

using namespace mlir;

namespace ingot::aten {

const Operator &CallOp::getOperator() { return *lookupOperator(getCallee()); }

Argument CallOp::arg(unsigned position) { return {getArgs()[position], getInputs()}; }

std::optional<Argument> CallOp::findArg(StringRef name) {
  std::optional<unsigned> position = getOperator().schema.positionOf(name);
  return position ? std::optional(arg(*position)) : std::nullopt;
}

Argument CallOp::arg(StringRef name) {
  std::optional<Argument> found = findArg(name);
  if (!found)
    llvm::reportFatalInternalError(getCallee() + " has no argument named " + name);
  return *found;
}

SmallVector<Value> CallOp::getWrittenTensors() {
  const Operator &op = getOperator();
  SmallVector<Value> written;
  if (op.trait == aten::Trait::UpdatesRunningStats) {
    for (StringRef name : {"training", "use_input_stats"})
      if (std::optional<Argument> flag = findArg(name); flag && !flag->boolean())
        return {};
    for (StringRef name : {"running_mean", "running_var"})
      if (std::optional<Argument> statistic = findArg(name); statistic && statistic->isTensor())
        written.push_back(statistic->tensor());
    return written;
  }
  for (auto [position, parameter] : llvm::enumerate(op.schema.arguments))
    if (parameter.written)
      llvm::append_range(written, arg(static_cast<unsigned>(position)).tensors());
  return written;
}

static bool isReference(Type type) { return isa<TensorType>(type); }

void CallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  const Operator &op = getOperator();
  if (op.role == Role::Assert || steersRun(*this) ||
      (op.trait == aten::Trait::Random && op.role != Role::View))
    effects.emplace_back(MemoryEffects::Write::get());
  SmallVector<Value> written = getWrittenTensors();
  for (OpOperand &operand : getInputsMutable()) {
    if (!isReference(operand.get().getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (llvm::is_contained(written, operand.get()))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
  // Otherwise CSE would merge two equal tensors, of which one is later overwritten.
  for (OpResult result : getOutputs())
    if (isReference(result.getType()))
      effects.emplace_back(MemoryEffects::Allocate::get(), result);
}

LogicalResult CallOp::verify() {
  const Operator *op = lookupOperator(getCallee());
  if (!op || op->role == Role::Folded)
    return emitOpError() << "names '" << getCallee() << "', which is not an operator to call";
  const Schema &schema = op->schema;
  if (getArgs().size() != schema.arguments.size())
    return emitOpError() << "expected " << schema.arguments.size() << " arguments for "
                         << getCallee() << ", got " << getArgs().size();
  for (auto [parameter, value] : llvm::zip(schema.arguments, getArgs())) {
    if (!accepts(parameter, value))
      return emitOpError() << "cannot pass " << value << " as '" << parameter.name << "' of "
                           << getCallee();
    for (Argument element : Argument(value, {}).elements()) {
      auto operand = dyn_cast<OperandAttr>(element.getAttribute());
      if (operand && operand.getIndex() >= getInputs().size())
        return emitOpError() << "has no operand " << operand.getIndex();
    }
  }

  bool variadic = llvm::any_of(schema.results, [](const Parameter &result) { return result.list; });
  if (!variadic && getNumResults() != schema.results.size())
    return emitOpError() << "expected " << schema.results.size() << " results of " << getCallee()
                         << ", got " << getNumResults();

  auto types = llvm::to_vector(llvm::concat<Type>(getOperandTypes(), getResultTypes()));
  bool onValues = !llvm::all_of(types, isReference);
  if (onValues && llvm::any_of(types, isReference))
    return emitOpError("mixes references and values");
  if (onValues && op->role != Role::Functional)
    return emitOpError() << "calls " << getCallee() << " on values, but it is not functional";
  return verifyContract(*this);
}

static void printArgument(OpAsmPrinter &printer, Argument argument) {
  if (argument.isNone()) {
    printer << "none";
  } else if (Value operand = argument.tensor()) {
    printer << (argument.isRuntimeScalar() ? "scalar " : "") << operand;
  } else if (argument.isList()) {
    printer << '[';
    llvm::interleaveComma(argument.elements(), printer,
                          [&](Argument element) { printArgument(printer, element); });
    printer << ']';
  } else if (auto real = dyn_cast<FloatAttr>(argument.getAttribute())) {
    // Some floats print as hexadecimal bits, which need their type to be told from an integer.
    printer.printAttribute(real);
  } else {
    printer.printAttributeWithoutType(argument.getAttribute());
  }
}

void CallOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getCalleeAttr() << '(';
  SmallVector<Type> operandTypes;
  llvm::interleaveComma(getArgs(), printer, [&](Attribute value) {
    Argument argument(value, getInputs());
    printArgument(printer, argument);
    for (Value operand : argument.tensors())
      if (operand)
        operandTypes.push_back(operand.getType());
  });
  printer << ')';
  printer.printOptionalAttrDict((*this)->getAttrs(), {getCalleeAttrName(), getArgsAttrName()});
  printer << " : ";
  printer.printFunctionalType(operandTypes, getResultTypes());
}

static ParseResult parseArgument(OpAsmParser &parser, SmallVectorImpl<Attribute> &arguments,
                                 SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands) {
  Builder &builder = parser.getBuilder();
  if (succeeded(parser.parseOptionalKeyword("none"))) {
    arguments.push_back(builder.getUnitAttr());
    return success();
  }
  if (succeeded(parser.parseOptionalLSquare())) {
    SmallVector<Attribute> elements;
    auto parseElement = [&] { return parseArgument(parser, elements, operands); };
    if (failed(parser.parseOptionalRSquare()) &&
        (parser.parseCommaSeparatedList(parseElement) || parser.parseRSquare()))
      return failure();
    arguments.push_back(builder.getArrayAttr(elements));
    return success();
  }
  bool scalar = succeeded(parser.parseOptionalKeyword("scalar"));
  OpAsmParser::UnresolvedOperand operand;
  OptionalParseResult parsed = parser.parseOptionalOperand(operand);
  if (!parsed.has_value())
    return parser.parseAttribute(arguments.emplace_back());
  arguments.push_back(OperandAttr::get(builder.getContext(), operands.size(), scalar));
  operands.push_back(operand);
  return *parsed;
}

ParseResult CallOp::parse(OpAsmParser &parser, OperationState &state) {
  std::string callee;
  SmallVector<Attribute> arguments;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FunctionType type;
  if (parser.parseString(&callee) ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren,
                                     [&] { return parseArgument(parser, arguments, operands); }) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type) ||
      parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(), state.operands))
    return failure();

  const Operator *op = lookupOperator(callee);
  while (op && arguments.size() < op->schema.arguments.size()) {
    Attribute value =
        getDefaultArgument(state.getContext(), op->schema.arguments[arguments.size()]);
    if (!value)
      break;
    arguments.push_back(value);
  }
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.setCallee(parser.getBuilder().getStringAttr(callee));
  properties.setArgs(parser.getBuilder().getArrayAttr(arguments));
  state.addTypes(type.getResults());
  return success();
}

} // namespace ingot::aten
