// Fuzzes the reading of a guard, whose text names the inputs of a program. It must have the same
// value for a program with dynamic sizes as for one that has those sizes fixed.

#include "ingot/Symbolic/Budget.h"
#include "lib/Archive/Limits.h"
#include "lib/Archive/Program.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace ingot;
using namespace ingot::archive;
using llvm::StringRef;

namespace {

/// `forward(x, batch={"ids": ..., "n": ...}, *args)`, where n is a dynamic integer and args is
/// (3,). The arguments are the guard and the values of s0, s1 and s2.
constexpr char kProgram[] = R"({{
  "guards_code": [{0}],
  "range_constraints": {{"s0": {{"min_val": 1, "max_val": 64}, "s2": {{"min_val": 0}},
  "graph_module": {{
    "graph": {{
      "inputs": [0, 0, 0, 0],
      "tensor_values": {{"x": {{"sizes": [{1}, {2}, {{"as_int": 8}]}, "ids": {{"sizes": [{2}]}},
      "sym_int_values": {{"n": {3}}},
    "signature": {{"input_specs": [
      {{"user_input": {{"arg": {{"as_tensor": {{"name": "x"}}}},
      {{"user_input": {{"arg": {{"as_tensor": {{"name": "ids"}}}},
      {{"user_input": {{"arg": {{"as_sym_int": {{"as_name": "n"}}}},
      {{"user_input": {{"arg": {{"as_int": 3}}}]},
    "module_call_graph": [{{"signature": {{
      "forward_arg_names": ["x", "batch", "args_0"], "in_spec": {4}}}]}})";
constexpr StringRef kInputs = R"([1, {"children_spec": [{"children_spec": [{},
  {"type": "builtins.dict", "context": "[\"ids\", \"n\"]", "children_spec": [{}, {}]}, {}]}]}])";

constexpr int64_t kSizes[] = {6, 1000, 0};

std::optional<sym::Expr> readGuard(StringRef text, bool dynamic) {
  auto size = [&](int index) -> llvm::json::Value {
    using llvm::json::Object;
    if (!dynamic)
      return Object{{"as_int", kSizes[index]}};
    return Object{{"as_expr", Object{{"expr_str", "s" + std::to_string(index)}}}};
  };
  const std::string json = llvm::formatv(kProgram, llvm::json::Value(text), size(0), size(1),
                                         size(2), llvm::json::Value(kInputs));
  const JsonDocument document = llvm::cantFail(JsonDocument::parse(json, "the program"));
  const auto program = expectedToOptional(Program::read(document.root()));
  return program && !(*program)->guards.empty() ? (*program)->guards[0].holds : std::nullopt;
}

void check(StringRef text) {
  const std::optional<sym::Expr> holds = readGuard(text, true);
  const std::optional<sym::Expr> expected = holds ? readGuard(text, false) : std::nullopt;
  if (!expected)
    return;
  // Notices an overflow, after which values need not agree.
  sym::Budget budget(kMaxFormulaSteps);
  const sym::Expr value = holds->substitute(
      [](const sym::Atom &symbol) { return sym::Expr(kSizes[symbol.name[1] - '0']); });
  if (!sym::Budget::isExceeded() && value != *expected)
    llvm::reportFatalInternalError(llvm::Twine(holds->str()) + " gives " + value.str() + ", not " +
                                   expected->str());
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (!llvm::json::isUTF8({data, size}))
    return -1;
  if (size == 0 && !readGuard("L['batch']['n'] < L['x'].size()[0] + L['args'][0]", true))
    llvm::reportFatalInternalError("the harness's own program cannot be read");
  check({data, size});
  sym::forgetExpressions();
  return 0;
}
