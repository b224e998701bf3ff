// Spells a call as the words that runtime/core/external.h describes.

#include "External.h"

#include "Printers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <bit>

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

struct Words {
  std::string tensor(size_t index) {
    const auto type = cast<prim::TensorType>(cast<TypeAttr>(call.getTensors()[index]).getValue());
    std::string text = formatv("(int64_t)({0}), {1}, {2}", address(call.getBuffers()[index]),
                               spellCodeAndBits(type.getDType()), type.getRank());
    for (const sym::Expr extent : type.getShape())
      text += ", " + size(extent);
    return text;
  }

  std::string value(Attribute argument) {
    return TypeSwitch<Attribute, std::string>(argument)
        .Case([&](DictionaryAttr input) {
          return "INGOT_OP_TENSOR, " + tensor(*prim::asInputArgument(input));
        })
        .Case([](BoolAttr flag) { return "INGOT_OP_BOOL, " + llvm::itostr(flag.getValue()); })
        .Case([](IntegerAttr number) { return "INGOT_OP_INT, " + llvm::itostr(number.getInt()); })
        .Case([&](prim::ExprAttr number) { return "INGOT_OP_INT, " + size(number.getValue()); })
        .Case([](FloatAttr number) -> std::string {
          const double real = number.getValueAsDouble();
          return formatv("INGOT_OP_FLOAT, {0:x} /* {1:e} */", std::bit_cast<uint64_t>(real), real);
        })
        .Case([](StringAttr text) { return "INGOT_OP_STRING, (int64_t)" + quote(text); })
        .Case([](TypeAttr type) {
          return "INGOT_OP_DTYPE, " + spellCodeAndBits(*toDType(type.getValue()));
        })
        .Case([&](ArrayAttr list) {
          std::string text = "INGOT_OP_LIST, " + llvm::utostr(list.size());
          for (const Attribute element : list)
            text += ", " + value(element);
          return text;
        })
        .Default(std::string("INGOT_OP_NONE"));
  }

  plan::ExternOp call;
  function_ref<std::string(Value)> address;
  function_ref<std::string(sym::Expr)> size;
};

} // namespace

llvm::Error checkStrings(plan::ExternOp call) {
  SmallVector<StringRef> strings;
  call.getArgumentsAttr().walk([&](StringAttr text) { strings.push_back(text); });
  for (const StringRef text : strings)
    if (llvm::Error error = checkText((call.getLabel() + "'s argument").str(), text))
      return error;
  return llvm::Error::success();
}

std::string printExternal(plan::ExternOp call, bool isCuda,
                          function_ref<std::string(Value)> address,
                          function_ref<std::string(sym::Expr)> size) {
  Words words{call, address, size};
  SmallVector<std::string> lines;
  lines.push_back(formatv("(int64_t)external_{0}, (int64_t){1}, {2}, {3}, {4}", call.getCallee(),
                          quote(call.getLabel()), int{call.getCallee().starts_with("ingot_mesh_")},
                          call.getArguments().size(), call.getOutputs()));
  for (const Attribute argument : call.getArguments())
    lines.push_back(words.value(argument));
  const size_t count = call.getBuffers().size();
  for (size_t index = count - call.getOutputs(); index < count; ++index)
    lines.push_back(words.tensor(index));

  // The label keeps the user's name for the function apart from the names in the shim.
  return formatv("\n  // {0}\n  {{\n    extern ingot_op_function external_{1} __asm__(\"{1}\");\n"
                 "    const int64_t words[] = {{\n        {2}};\n"
                 "    ingot_{3}_external(call, words, sizeof words / sizeof *words);\n  }\n",
                 comment(call.getLabel()), call.getCallee(), llvm::join(lines, ",\n        "),
                 isCuda ? "cuda" : "host");
}

} // namespace ingot::shim
