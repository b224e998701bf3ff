// Schema strings, and the rows and effects that follow from them.

#include "ingot/Dialect/Aten/Aten.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"

#include <catch2/catch.hpp>

using namespace ingot::aten;

TEST_CASE("a schema's marks are read") {
  llvm::Expected<Schema> schema =
      Schema::parse("aten::f(Tensor(a! -> *) self, Tensor?[] indices, SymInt[2] pad=[0, 1], *, "
                    "int[]? dim=None, str mode=\"a,b\") -> (Tensor(a) values, Tensor[] rest)");
  REQUIRE(static_cast<bool>(schema));
  CHECK(schema->qualifiedName() == "aten.f.default");
  const auto &arguments = schema->arguments;
  REQUIRE(arguments.size() == 5);
  CHECK(arguments[0].written);
  CHECK((arguments[1].optionalElements && !arguments[1].optional));
  CHECK((arguments[2].symbolic && arguments[2].length == 2 && !arguments[2].keywordOnly));
  CHECK((arguments[3].optional && arguments[3].list && arguments[3].keywordOnly));
  CHECK(arguments[4].defaultValue->str() == "\"a,b\"");
  REQUIRE(schema->results.size() == 2);
  CHECK(schema->results[1].list);
}

TEST_CASE("a malformed schema is an error") {
  for (const char *text : {"f", "f(Tensor self)", "f(Storage source) -> Tensor"})
    CHECK_FALSE(llvm::expectedToOptional(Schema::parse(text)));
}

TEST_CASE("in-place, out and copying forms are derived") {
  CHECK(lookupOperator("add_.Tensor")->functional == lookupOperator("add.Tensor"));
  CHECK(lookupOperator("__iand__.Tensor")->functional == lookupOperator("__and__.Tensor"));
  CHECK(lookupOperator("max.dim_out")->schema.arguments.back().written);
  CHECK(lookupOperator("select_copy.int")->aliasing == Aliasing::Never);
  CHECK(lookupOperator("cat_.default") == nullptr);
}

TEST_CASE("every default in the table is a value that its parameter takes") {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<AtenDialect>();
  for (const Operator *op : allOperators()) {
    for (const Parameter &parameter : op->schema.arguments) {
      if (!parameter.defaultValue)
        continue;
      INFO(op->schema.name << ": " << parameter.name.str());
      mlir::Attribute value = getDefaultArgument(&context, parameter);
      CHECK((value && accepts(parameter, value)));
    }
  }
}

TEST_CASE("a write is never dead, and a fresh reference is never merged with an equal one") {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<AtenDialect, mlir::func::FuncDialect>();
  auto module = mlir::parseSourceString<mlir::ModuleOp>(R"(
    !r = !aten.tensor<[2], f32>
    !v = !prim.tensor<[2], f32>
    func.func @f(%reference: !r, %value: !v) {
      %0 = aten.call "neg_.default"(%reference) : (!r) -> !r
      %1 = aten.call "neg.default"(%reference) : (!r) -> !r
      %2 = aten.call "neg.default"(%value) : (!v) -> !v
      return
    })",
                                                        &context);
  REQUIRE(static_cast<bool>(module));
  llvm::SmallVector<CallOp> calls;
  module->walk([&](CallOp call) { calls.push_back(call); });
  CHECK_FALSE(mlir::isOpTriviallyDead(calls[0]));
  CHECK(mlir::isOpTriviallyDead(calls[1]));
  CHECK(mlir::hasEffect<mlir::MemoryEffects::Allocate>(calls[1]));
  CHECK(mlir::isMemoryEffectFree(calls[2]));
}
