#include "Elementary.h"

#include "ingot/Target/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ingot::cpu {

#define GEN_PASS_DEF_EXPANDMATH
#include "ingot/Target/CPU/Passes.h.inc"

namespace {

bool isBF16(Type type) { return getElementTypeOrSelf(type).isBF16(); }

/// bf16 values are held as i16. LLVM would move them through f32, and call compiler-rt to return.
Type storageType(Type type) {
  if (!isBF16(type))
    return type;
  Type bits = IntegerType::get(type.getContext(), 16);
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(bits) : bits;
}

class Expander {
public:
  Expander(Operation *op, SymbolTable &symbols)
      : op(op), symbols(symbols), builder(op->getLoc(), op) {}

  /// What replaces the operation's result, or null if the operation stays.
  Value expand() {
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](math::ExpOp) { return inlineOrCall(exp); })
        .Case([&](math::LogOp) { return inlineOrCall(log); })
        .Case([&](math::Log1pOp) { return inlineOrCall(log1p); })
        .Case([&](math::TanhOp) { return inlineOrCall(tanh); })
        .Case([&](math::ErfOp) { return inlineOrCall(erf); })
        .Case<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp, math::AtanOp, math::Atan2Op,
              math::AtanhOp, math::CosOp, math::CoshOp, math::ErfcOp, math::Exp2Op, math::ExpM1Op,
              math::Log10Op, math::Log2Op, math::SinOp, math::SinhOp, math::TanOp>(
            [&](Operation *) { return callLibm(op->getName().stripDialect()); })
        .Case([&](math::PowFOp) { return callLibm("pow"); })
        .Case<arith::MaximumFOp, arith::MinimumFOp>([&](Operation *) { return extremum(); })
        .Case<arith::FPToSIOp, arith::FPToUIOp>([&](Operation *) { return toInteger(); })
        .Case([&](arith::ExtFOp ext) { return isBF16(ext.getIn().getType()) ? widen() : Value(); })
        .Case([&](arith::TruncFOp cast) { return isBF16(cast.getType()) ? narrow() : Value(); })
        .Case([&](arith::ConstantOp constant) { return storedConstant(constant); })
        .Default(Value());
  }

private:
  Number operand(unsigned index) { return {builder, op->getOperand(index)}; }
  Type resultElement() { return getElementTypeOrSelf(op->getResult(0)); }

  Value inlineOrCall(Number (*function)(Number)) {
    return resultElement().isF32() ? function(operand(0)) : callLibm(op->getName().stripDialect());
  }

  LLVM::LLVMFuncOp declareLibm(StringRef stem) {
    Type element = resultElement();
    std::string name = (stem + (element.isF32() ? "f" : "")).str();
    if (auto declared = symbols.lookup<LLVM::LLVMFuncOp>(name))
      return declared;
    OpBuilder detached(op->getContext());
    auto function = LLVM::LLVMFuncOp::create(
        detached, op->getLoc(), name,
        LLVM::LLVMFunctionType::get(element, SmallVector<Type>(op->getNumOperands(), element)));
    function.setNoUnwind(true);
    function.setWillReturn(true);
    // Nothing reads errno, so a call may move like arithmetic. It must stay that very call.
    function.setMemoryEffectsAttr(LLVM::MemoryEffectsAttr::get(
        op->getContext(), SmallVector<LLVM::ModRefInfo>(6, LLVM::ModRefInfo::NoModRef)));
    function.setPassthroughAttr(builder.getStrArrayAttr({"nobuiltin"}));
    symbols.insert(function);
    return function;
  }

  Value callLibm(StringRef stem) {
    LLVM::LLVMFuncOp function = declareLibm(stem);
    auto type = dyn_cast<VectorType>(op->getResult(0).getType());
    if (!type)
      return LLVM::CallOp::create(builder, function, op->getOperands()).getResult();
    SmallVector<Value> lanes;
    for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
      SmallVector<Value> arguments;
      for (Value whole : op->getOperands())
        arguments.push_back(vector::ExtractOp::create(builder, whole, lane));
      lanes.push_back(LLVM::CallOp::create(builder, function, arguments).getResult());
    }
    return vector::FromElementsOp::create(builder, type, lanes);
  }

  /// Ordering the two zeros would triple the cost. Against a constant this is one instruction.
  Value extremum() {
    bool swap = matchPattern(op->getOperand(0), m_Constant());
    Number a = operand(swap), b = operand(!swap);
    return (isa<arith::MaximumFOp>(op) ? a.atLeast(b) : a.atMost(b)).unless(b.isNaN(), b);
  }

  /// As in eager, a narrow result wraps, and a value out of range gives some number, not poison.
  Value toInteger() {
    Type element = resultElement();
    bool isSigned = isa<arith::FPToSIOp>(op);
    unsigned width = element.getIntOrFloatBitWidth();
    Number wide = width < 32 ? operand(0).cast<arith::FPToSIOp>(builder.getI32Type())
                  : isSigned ? operand(0).cast<arith::FPToSIOp>(element)
                             : operand(0).cast<arith::FPToUIOp>(element);
    wide = wide.apply<LLVM::FreezeOp>();
    return width < 32 ? wide.cast<arith::TruncIOp>(element) : wide;
  }

  Value widen() {
    Number result = (operand(0).cast<arith::ExtUIOp>(builder.getI32Type()) << 16).fromBits();
    return resultElement().isF32() ? result : result.cast<arith::ExtFOp>(resultElement());
  }

  Value narrow() {
    Number x = operand(0);
    if (!getElementTypeOrSelf(op->getOperand(0)).isF32())
      x = x.cast<arith::TruncFOp>(builder.getF32Type());
    Number bits = x.bits();
    Number rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return rounded.unless(x.isNaN(), 0x7fc0).cast<arith::TruncIOp>(builder.getI16Type());
  }

  Value storedConstant(arith::ConstantOp constant) {
    if (!isBF16(constant.getType()))
      return {};
    Type bits = builder.getI16Type();
    if (auto lanes = dyn_cast<DenseElementsAttr>(constant.getValue()))
      return arith::ConstantOp::create(builder, lanes.bitcast(bits));
    APInt value = cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt();
    return arith::ConstantOp::create(builder, IntegerAttr::get(bits, value));
  }

  Operation *op;
  SymbolTable &symbols;
  ImplicitLocOpBuilder builder;
};

void storeBF16AsBits(Operation *op) {
  auto retype = [](Value value) { value.setType(storageType(value.getType())); };
  llvm::for_each(op->getResults(), retype);
  for (Region &region : op->getRegions())
    llvm::for_each(region.getArguments(), retype);
  if (auto address = dyn_cast<LLVM::GEPOp>(op))
    address.setElemType(storageType(address.getElemType()));
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto exact = arith::FastMathFlagsAttr::get(&getContext(), arith::FastMathFlags::none);
    for (auto function : llvm::to_vector(getOperation().getOps<LLVM::LLVMFuncOp>())) {
      // Backwards, so that an operation still sees the types that its operands were given.
      SmallVector<Operation *> ops;
      function.getBody().walk([&](Operation *op) { ops.push_back(op); });
      for (Operation *op : llvm::reverse(ops)) {
        if (Value result = Expander(op, symbols).expand()) {
          op->getResult(0).replaceAllUsesWith(result);
          op->erase();
        } else if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op)) {
          op->setAttr(flagged.getFastMathAttrName(), exact);
        }
      }
      function.walk(storeBF16AsBits);
    }
  }
};

} // namespace
} // namespace ingot::cpu
