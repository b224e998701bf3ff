#include "Printer.h"

#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Target/CUDA/Emit.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::cuda {
namespace {

std::string literal(TypedAttr attribute) {
  std::string type = spell(attribute.getType());
  if (auto integer = dyn_cast<IntegerAttr>(attribute)) {
    if (integer.getType().isInteger(1))
      return integer.getValue().isZero() ? "false" : "true";
    if (integer.getValue().isMinSignedValue())
      return formatv("{0}({1:x}ULL)", type, integer.getValue().getZExtValue());
    return formatv("{0}({1})", type, integer.getInt());
  }
  APFloat real = cast<FloatAttr>(attribute).getValue();
  bool single = attribute.getType().isF32();
  if (!real.isFinite())
    return formatv("bitcast<{0}>({1:x}{2})", type, real.bitcastToAPInt().getZExtValue(),
                   single ? "u" : "ULL");
  SmallString<32> text;
  real.toString(text);
  if (text.find_first_of(".E") == StringRef::npos)
    text += ".0";
  return (text + (single ? "f" : "")).str();
}

int64_t lanesOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

/// Sizes that depend on data are u0, u1 and so on, and some of those are the names of types.
std::string nameOfSymbol(const sym::Atom &leaf) {
  const bool isType = llvm::is_contained<StringRef>({"u8", "u16", "u32", "u64"}, leaf.name);
  return leaf.name.str() + (isType ? "_" : "");
}

} // namespace

StringRef spell(DType dtype) {
  constexpr std::array<StringRef, 10> names{"bool", "u8",  "i8",   "i16", "i32",
                                            "i64",  "f16", "bf16", "f32", "f64"};
  return names[static_cast<size_t>(dtype)];
}

std::string spell(sym::Expr expr) { return expr.toC(nameOfSymbol); }

std::string spell(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return formatv("Vec<{0}, {1}>", spell(vector.getElementType()), vector.getNumElements());
  return spell(toDType(type).value_or(DType::I64)).str();
}

std::string bufferName(size_t index) { return "p" + std::to_string(index); }

bool fitsInt(sym::Expr expr) {
  double magnitude = std::abs(static_cast<double>(expr.offset()));
  for (const sym::Term &term : expr.terms()) {
    double part = std::abs(static_cast<double>(term.coefficient));
    for (const sym::Atom *factor : term.factors) {
      if (!factor->isLeaf() && !(fitsInt(factor->lhs) && fitsInt(factor->rhs)))
        return false;
      part *= static_cast<double>(std::max<int64_t>({factor->range.max, -factor->range.min, 1}));
    }
    magnitude += part;
  }
  // With room for a loop's last step.
  return magnitude < std::numeric_limits<int32_t>::max() - 4096;
}

Printer::Printer(kernel::FuncOp kernel, raw_ostream &os) : os(os) {
  for (BlockArgument buffer : kernel.getBody()->getArguments())
    names[buffer] = bufferName(buffer.getArgNumber());
}

std::string Printer::declareIndex(Value value, StringRef name, sym::Expr extent) {
  names[value] = name;
  if (fitsInt(extent))
    narrow.insert(value);
  return (narrow.contains(value) ? "int " : "i64 ") + name.str();
}

std::string Printer::operand(Value value) const {
  return narrow.contains(value) ? "i64(" + names.at(value) + ")" : names.at(value);
}

std::string Printer::define(Value value) { return names[value] = "v" + std::to_string(count++); }

void Printer::printIndex(kernel::IndexOp op) {
  bool small = fitsInt(op.getValue());
  std::string text = op.getValue().toC([&](const sym::Atom &leaf) -> std::string {
    size_t place = llvm::find(op.getVariables(), leaf.self) - op.getVariables().begin();
    Value bound = leaf.kind == sym::Atom::Variable ? op.getBindings()[place] : Value();
    std::string name = bound ? index(bound) : nameOfSymbol(leaf);
    return narrow.contains(bound) == small ? name : (small ? "int(" : "i64(") + name + ")";
  });
  if (small)
    narrow.insert(op);
  line() << "const " << (small ? "int " : "i64 ") << define(op) << " = " << text << ";\n";
}

std::string Printer::expression(Operation *op) const {
  Value result = op->getResult(0);
  bool allNarrow = isa<arith::CmpIOp>(op) &&
                   llvm::all_of(op->getOperands(), [&](Value v) { return narrow.contains(v); });
  std::string operands;
  for (Value value : isa<kernel::LoadOp>(op) ? ValueRange() : ValueRange(op->getOperands()))
    operands += (operands.empty() ? "" : ", ") + (allNarrow ? index(value) : operand(value));
  auto call = [&](const Twine &function) { return (function + "(" + operands + ")").str(); };
  std::string convert = "convert<" + spell(getElementTypeOrSelf(result)) + ">";

  return TypeSwitch<Operation *, std::string>(op)
      .Case([&](kernel::LoadOp load) -> std::string {
        if (lanesOf(result) == 1)
          return index(load.getBuffer()) + "[" + index(load.getOffset()) + "]";
        return formatv("load<{0}>({1} + {2})", lanesOf(result), index(load.getBuffer()),
                       index(load.getOffset()));
      })
      .Case([&](kernel::ExchangeOp exchange) {
        return call("exchange<" + Twine(exchange.getDistance()) + ">");
      })
      .Case([&](vector::BroadcastOp) { return call("splat<" + Twine(lanesOf(result)) + ">"); })
      .Case(
          [&](vector::FromElementsOp) { return spell(result.getType()) + "{{" + operands + "}}"; })
      .Case([&](vector::ExtractOp extract) {
        return operands + "[" + std::to_string(extract.getStaticPosition()[0]) + "]";
      })
      .Case<arith::CmpIOp, arith::CmpFOp>(
          [&](auto compare) { return call("op::" + stringifyEnum(compare.getPredicate())); })
      .Case([&](arith::BitcastOp) { return call("bitcast<" + spell(result.getType()) + ">"); })
      .Case<arith::ExtUIOp, arith::UIToFPOp>(
          [&](auto) { return convert + "(" + call("op::unsign") + ")"; })
      .Case<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::TruncIOp, arith::SIToFPOp,
            arith::FPToSIOp>([&](auto) { return call(convert); })
      .Default([&](Operation *) {
        auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
        bool fast = flags && flags.getValue() == arith::FastMathFlags::afn;
        return call((fast ? "op::fast_" : "op::") + op->getName().stripDialect());
      });
}

void Printer::printNested(Block &block, ValueRange results) {
  ++depth;
  printBody(block);
  for (auto [result, value] : llvm::zip(results, block.getTerminator()->getOperands()))
    line() << names.at(result) << " = " << operand(value) << ";\n";
  --depth;
}

void Printer::print(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](arith::ConstantOp constant) {
        auto integer = dyn_cast<IntegerAttr>(constant.getValue());
        bool small = integer && integer.getType().isInteger(64) && fitsInt(integer.getInt());
        if (small)
          narrow.insert(constant);
        names[constant] = small ? std::to_string(integer.getInt()) : literal(constant.getValue());
      })
      .Case([&](kernel::IndexOp index) { printIndex(index); })
      .Case([&](kernel::StoreOp store) {
        line() << formatv(store->hasAttr(prim::kAtomicAttribute) ? "atomicMax({0} + {1}, {2});\n"
                          : lanesOf(store.getValue()) > 1        ? "store({0} + {1}, {2});\n"
                                                                 : "{0}[{1}] = {2};\n",
                          index(store.getBuffer()), index(store.getOffset()),
                          operand(store.getValue()));
      })
      .Case([&](scf::IfOp branch) {
        for (Value result : branch.getResults())
          line() << spell(result.getType()) << " " << define(result) << ";\n";
        line() << "if (" << operand(branch.getCondition()) << ") {\n";
        printNested(*branch.thenBlock(), branch.getResults());
        if (branch.elseBlock()) {
          line() << "} else {\n";
          printNested(*branch.elseBlock(), branch.getResults());
        }
        line() << "}\n";
      })
      .Case([&](scf::ForOp loop) {
        for (auto [result, carried, first] :
             llvm::zip(loop.getResults(), loop.getRegionIterArgs(), loop.getInitArgs())) {
          std::string name = define(result);
          line() << spell(result.getType()) << " " << name << " = " << operand(first) << ";\n";
          names[carried] = name;
        }
        Value counter = loop.getInductionVar();
        bool small = narrow.contains(loop.getUpperBound());
        if (small)
          narrow.insert(counter);
        std::string name = define(counter);
        line() << formatv("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{\n", small ? "int" : "i64",
                          name, index(loop.getLowerBound()), index(loop.getUpperBound()),
                          index(loop.getStep()));
        printNested(*loop.getBody(), loop.getResults());
        line() << "}\n";
      })
      .Default([&](Operation *) {
        std::string value = expression(op);
        line() << "const auto " << define(op->getResult(0)) << " = " << value << ";\n";
      });
}

void Printer::printBody(Block &block) {
  for (Operation &op : block.without_terminator())
    print(&op);
}

} // namespace ingot::cuda
