// The aten dialect and its tensor type.

#include "ingot/Dialect/Aten/Aten.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "ingot/Dialect/Aten/AtenDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Aten/AtenAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Aten/AtenTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Aten/AtenOps.cpp.inc"

namespace ingot::aten {

void AtenDialect::initialize() {
  addAttributes<OperandAttr>();
  addTypes<TensorType>();
  addOperations<CallOp, GlobalOp>();
}

Type TensorType::parse(AsmParser &parser) {
  sym::Shape shape;
  Type elementType;
  if (parser.parseLess() || prim::parseExprs(parser, shape) || parser.parseComma() ||
      parser.parseType(elementType))
    return {};
  sym::Shape strides = sym::rowMajorStrides(shape);
  sym::Expr offset;
  while (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("strides"))) {
      strides.clear();
      if (prim::parseExprs(parser, strides))
        return {};
    } else if (parser.parseKeyword("offset") || prim::parseExpr(parser, offset)) {
      return {};
    }
  }
  if (parser.parseGreater())
    return {};
  return getChecked([&] { return parser.emitError(parser.getNameLoc()); }, parser.getContext(),
                    ArrayRef<sym::Expr>(shape), elementType, ArrayRef<sym::Expr>(strides), offset);
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  prim::printExprs(printer, getShape());
  printer << ", " << getElementType();
  if (!llvm::equal(getStrides(), sym::rowMajorStrides(getShape()))) {
    printer << ", strides ";
    prim::printExprs(printer, getStrides());
  }
  if (getOffset() != 0) {
    printer << ", offset ";
    prim::printExpr(printer, getOffset());
  }
  printer << '>';
}

LogicalResult TensorType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<sym::Expr> shape, Type elementType,
                                 ArrayRef<sym::Expr> strides, sym::Expr) {
  if (!toDType(elementType))
    return emitError() << elementType << " is not an element type";
  if (strides.size() != shape.size())
    return emitError() << "expected " << shape.size() << " strides, got " << strides.size();
  return success();
}

/// PyTorch simplifies strides with what it assumed while tracing: that a size is at least 2, and
/// divisible wherever the model divides it. So strides are compared by value, at sizes that are as
/// large and as divisible as their ranges allow.
static int64_t atTypicalSizes(sym::Expr expr) {
  return expr.evaluate([](const sym::Atom &symbol) {
    for (int64_t size : {6720, 3360, 1344, 960, 672, 384, 192, 96, 48, 24, 16, 12, 8, 4})
      if (symbol.range.min <= size && size <= symbol.range.max)
        return size;
    return symbol.range.max == sym::kUnbounded ? symbol.range.min : symbol.range.max;
  });
}

static bool isDenseIn(TensorType type, ArrayRef<int64_t> order) {
  if (llvm::is_contained(type.getShape(), sym::Expr(0)))
    return true;
  sym::Expr expected = 1;
  for (int64_t axis : llvm::reverse(order)) {
    sym::Expr size = type.getShape()[axis];
    if (size != 1 && atTypicalSizes(type.getStrides()[axis] - expected) != 0)
      return false;
    expected = expected * size;
  }
  return true;
}

bool TensorType::isContiguous() const {
  return isDenseIn(*this, llvm::to_vector(llvm::seq(getRank())));
}

std::optional<SmallVector<int64_t>> TensorType::getDenseOrder() const {
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(getRank()));
  if (isDenseIn(*this, order))
    return order;
  auto key = [&](int64_t axis) { return std::pair(-atTypicalSizes(getStrides()[axis]), axis); };
  llvm::sort(order, [&](int64_t a, int64_t b) { return key(a) < key(b); });
  return isDenseIn(*this, order) ? std::optional(order) : std::nullopt;
}

LogicalResult GlobalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<prim::GlobalOp>(*this, getGlobalAttr());
  if (!global)
    return emitOpError() << "names " << getGlobalAttr() << ", which is not a prim.global";
  if (getType().getValueType() != global.getType() || !getType().isContiguous())
    return emitOpError() << "expected a contiguous reference to " << global.getType() << ", got "
                         << getType();
  return success();
}

void addGuard(Operation *function, sym::Expr holds, const Twine &text) {
  if (sym::provablyLess(0, holds))
    return;
  Builder builder(function->getContext());
  auto condition = prim::ExprAttr::get(builder.getContext(), holds);
  SmallVector<Attribute> guards;
  if (auto existing = function->getAttrOfType<ArrayAttr>("ingot.guards"))
    llvm::append_range(guards, existing);
  for (Attribute guard : guards)
    if (cast<DictionaryAttr>(guard).get("holds") == condition)
      return;
  guards.push_back(
      builder.getDictionaryAttr({{"holds", condition}, {"text", builder.getStringAttr(text)}}));
  function->setAttr("ingot.guards", builder.getArrayAttr(guards));
}

} // namespace ingot::aten
