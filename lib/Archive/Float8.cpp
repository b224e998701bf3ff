// float8_e4m3fn tensors are imported as their bytes. Eager does almost no arithmetic on them, so
// it is enough to move the bytes, and to convert where a call takes or gives another type.

#include "GraphImporter.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {
namespace {

bool converts(StringRef baseName) { return is_contained({"to", "_to_copy", "type_as"}, baseName); }

/// Whether a call gives the same bytes whatever they stand for. Zero has no bit set.
bool movesBytes(StringRef baseName, const aten::Operator *op) {
  static constexpr StringRef others[] = {
      "cat",        "concat", "stack",      "embedding", "index",       "gather", "index_select",
      "index_copy", "empty",  "empty_like", "new_empty", "index_copy_", "zeros",  "zeros_like",
      "new_zeros",  "zero_",  "copy",       "copy_",     "repeat"};
  return is_contained(others, baseName) ||
         (op && is_contained({aten::Role::View, aten::Role::Scatter}, op->role));
}

} // namespace

bool GraphImporter::isFloat8(StringRef name) const {
  return ElementType::fromCode(scope->graph["tensor_values"][name]["dtype"]).name ==
         "float8_e4m3fn";
}

void GraphImporter::refuseFloat8AtBoundary(Json argument) {
  if (isFloat8(valueName(argument)))
    refuse("float8_e4m3fn inputs and outputs are not supported",
           "pass their bytes: call .view(torch.uint8) on one side, and "
           ".view(torch.float8_e4m3fn) on the other");
}

bool GraphImporter::importFloat8(Json node, StringRef name, Arguments &arguments) {
  // Whether each tensor that is not an index is float8.
  SmallVector<bool> kinds;
  for (auto [input, argument] : zip(node["inputs"].elements(), arguments)) {
    auto [tag, payload] = input["arg"].variant();
    if (argument.name.starts_with("ind"))
      continue;
    if (tag == "as_tensor")
      kinds.push_back(isFloat8(payload["name"].string()));
    for (Json element : tag == "as_tensors" ? payload.elements() : Json().elements())
      kinds.push_back(isFloat8(element["name"].string()));
  }
  auto results = resultsOf(node);
  const bool gives = !results.empty() && isFloat8(results[0].second);
  const bool takes = !kinds.empty() && kinds[0];
  if (!gives && !is_contained(kinds, true))
    return false;

  // bf16 holds every value exactly.
  auto decode = [&](Value bytes) {
    return emit("ingot::from_float8.default", {bytes},
                denseType(aten::referenceTypeOf(bytes).getShape(), DType::BF16));
  };
  auto encode = [&](Value values, aten::TensorType type) {
    return emit("ingot::to_float8.default", {values}, type);
  };
  const StringRef baseName = name.split('.').first;
  if (converts(baseName) && !kinds.empty() && !results.empty() && arguments[0].item.value) {
    if (takes == gives)
      return false;
    if (takes) {
      Value values = decode(arguments[0].item.value);
      aten::TensorType type = readType(results[0].second);
      // The copy has the layout that eager gives it.
      if (values && type)
        define(results[0].second, emit("_to_copy.default",
                                       {values, mlir::TypeAttr::get(type.getElementType())}, type));
    } else if (aten::TensorType type = readType(results[0].second)) {
      define(results[0].second, encode(arguments[0].item.value, type));
    }
    return true;
  }
  if (baseName == "_scaled_mm" && !gives && kinds.size() >= 2 && kinds[0] && kinds[1]) {
    for (NamedItem &factor : MutableArrayRef(arguments).take_front(2))
      if (factor.item.value)
        factor.item = decode(factor.item.value);
    return false;
  }
  if ((baseName == "copy_" || baseName == "copy") && kinds.size() == 2 && kinds[0] != kinds[1] &&
      arguments.size() >= 2) {
    if (Value source = arguments[1].item.value)
      arguments[1].item =
          takes ? encode(source, denseType(aten::referenceTypeOf(source).getShape(), DType::U8))
                : decode(source);
    return false;
  }
  // The second tensor of `view_as` and its kin gives only a shape.
  const aten::Operator *op = aten::lookupOperator(name);
  const bool uniform = !is_contained(kinds, false) || (op && op->role == aten::Role::View) ||
                       baseName.contains("zeros") || baseName.contains("empty");
  if (uniform && movesBytes(baseName, op))
    return false;
  refuse(operatorName() + " is not supported with these float8_e4m3fn tensors",
         "they can be moved, converted with .to(), and multiplied by torch._scaled_mm into a "
         "wider out_dtype");
  return true;
}

} // namespace ingot::archive
