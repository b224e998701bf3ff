// Schema strings, and the rows that the operator table derives from them.

#include "ingot/Dialect/Aten/Aten.h"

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
