// Registration, and the text form of types and attributes.

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Dialect/Prim/Detach.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/External.h"
#include "ingot/Dialect/Prim/Prim.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Dialect/Prim/Random.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "ingot/Dialect/Prim/PrimDialect.cpp.inc"
#include "ingot/Dialect/Prim/PrimEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Prim/PrimAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Prim/PrimTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/PrimOps.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Detach.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Random.cpp.inc"

namespace ingot::prim {

void PrimDialect::initialize() {
  addAttributes<ExprAttr, ExprsAttr>();
  addTypes<TensorType>();
  addOperations<
#define GET_OP_LIST
#include "ingot/Dialect/Prim/PrimOps.cpp.inc"
      >();
  addOperations<AttentionStatisticsOp, AttentionGradientOp, SizeOp, IfOp, LoopOp, DetachOp, StoreOp,
                KeepOp, ExternOp, QuantizeOp, UnpackOp, RandomOp, DrawOp>();
}

sym::Shape axisVariables(ArrayRef<sym::Expr> shape) {
  sym::Shape variables;
  for (auto [axis, size] : llvm::enumerate(shape))
    variables.push_back(sym::Expr::variable("d" + std::to_string(axis), size));
  return variables;
}

sym::Shape applyMap(ArrayRef<sym::Expr> map, ArrayRef<sym::Expr> indices) {
  auto indexFor = [&](const sym::Atom &leaf) -> std::optional<sym::Expr> {
    size_t axis = 0;
    if (leaf.kind != sym::Atom::Variable || leaf.name.drop_front().getAsInteger(10, axis))
      return std::nullopt;
    return indices[axis];
  };
  return llvm::map_to_vector<4>(map, [&](sym::Expr e) { return e.substitute(indexFor); });
}

void printExpr(AsmPrinter &printer, sym::Expr expr) {
  if (expr.isConstant())
    printer << expr.offset();
  else
    printer.printString(expr.serialize());
}

void printExprs(AsmPrinter &printer, ArrayRef<sym::Expr> exprs) {
  printer << '[';
  llvm::interleaveComma(exprs, printer, [&](sym::Expr expr) { printExpr(printer, expr); });
  printer << ']';
}

ParseResult parseExpr(AsmParser &parser, sym::Expr &expr) {
  SMLoc loc = parser.getCurrentLocation();
  if (std::string text; succeeded(parser.parseOptionalString(&text))) {
    std::optional<sym::Expr> parsed = sym::parse(text);
    if (!parsed)
      return parser.emitError(loc, "malformed expression: ") << text;
    expr = *parsed;
    return success();
  }
  int64_t value = 0;
  ParseResult result = parser.parseInteger(value);
  expr = value;
  return result;
}

ParseResult parseExprs(AsmParser &parser, SmallVectorImpl<sym::Expr> &exprs) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parseExpr(parser, exprs.emplace_back()); });
}

void ExprAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printExpr(printer, getValue());
  printer << '>';
}

Attribute ExprAttr::parse(AsmParser &parser, Type) {
  sym::Expr expr;
  if (parser.parseLess() || parseExpr(parser, expr) || parser.parseGreater())
    return {};
  return get(parser.getContext(), expr);
}

void ExprsAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printExprs(printer, getValue());
  printer << '>';
}

Attribute ExprsAttr::parse(AsmParser &parser, Type) {
  sym::Shape exprs;
  if (parser.parseLess() || parseExprs(parser, exprs) || parser.parseGreater())
    return {};
  return get(parser.getContext(), exprs);
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printExprs(printer, getShape());
  printer << ", " << getElementType() << '>';
}

Type TensorType::parse(AsmParser &parser) {
  sym::Shape shape;
  Type element;
  if (parser.parseLess() || parseExprs(parser, shape) || parser.parseComma() ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  return parser.getChecked<TensorType>(parser.getContext(), ArrayRef(shape), element);
}

LogicalResult TensorType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<sym::Expr> shape, Type elementType) {
  if (!toDType(elementType))
    return emitError() << elementType << " is not an element type";
  for (sym::Expr size : shape)
    if (size.hasVariables() || size.range().max < 0)
      return emitError() << size.str() << " is not a size";
  return success();
}

} // namespace ingot::prim
