// Reads the arguments, results and types of nodes.

#include "GraphImporter.h"

using namespace llvm;

namespace ingot::archive {

Item GraphImporter::lookup(StringRef name) {
  if (auto found = scope->items.find(name); found != scope->items.end()) {
    // Otherwise its user would be left out without a word.
    if (found->second.kind == Item::Invalid && problems.empty())
      reportDamage("the graph uses '" + name + "', which its node does not give");
    return found->second;
  }
  const Lifted *input = scope == &outermost ? liftedByNode.lookup(name) : nullptr;
  if (!input)
    reportDamage("the graph uses '" + name + "' without defining it");
  define(name, input ? importLifted(*input) : Item());
  return scope->items[name];
}

void GraphImporter::define(StringRef name, Item item) {
  item.device = scope->graph["tensor_values"][name]["device"]["type"].string();
  scope->items[name] = std::move(item);
}

/// "as_int" for "as_ints".
static StringRef singular(StringRef tag) { return tag.drop_back(tag.empty() ? 0 : 1); }

SmallVector<std::pair<StringRef, StringRef>> GraphImporter::resultsOf(Json node) {
  SmallVector<std::pair<StringRef, StringRef>> results;
  for (Json output : node["outputs"].elements()) {
    auto [tag, payload] = output.variant();
    if (!payload.isArray())
      results.emplace_back(tag, valueName(output));
    for (Json element : payload.elements())
      results.emplace_back(singular(tag),
                           element[tag == "as_tensors" ? "name" : "as_name"].string());
  }
  return results;
}

void GraphImporter::defineResults(Json node, ArrayRef<Item> results) {
  for (auto [result, item] : zip(resultsOf(node), results))
    if (!result.second.empty())
      define(result.second, reconcile(result.second, item));
}

Item GraphImporter::readItem(Json argument) {
  auto [tag, payload] = argument.variant();
  if (!payload.isArray())
    return readElement(tag, payload);
  Items elements;
  for (Json element : payload.elements())
    elements.push_back(readElement(singular(tag), element));
  return elements;
}

static std::optional<aten::MemoryFormat> readMemoryFormat(Json code) {
  using enum aten::MemoryFormat;
  static constexpr aten::MemoryFormat formats[] = {Contiguous, ChannelsLast, ChannelsLast3d,
                                                   Preserve};
  auto index = static_cast<size_t>(code.integer().value_or(0)) - 1;
  return index < std::size(formats) ? std::optional(formats[index]) : std::nullopt;
}

Item GraphImporter::readElement(StringRef tag, Json payload) {
  if (tag == "as_tensor")
    return lookup(payload["name"].string());
  if (tag == "as_name")
    return lookup(payload.string());
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor")
    return readItem(payload);
  // A layout other than strided is refused where it shows, in the result's type.
  if (tag == "as_none" || tag == "as_device" || tag == "as_layout")
    return builder.getUnitAttr();
  if (tag == "as_int" && payload.integer())
    return integer(*payload.integer());
  // An assertion may compare a size with a bound that is past 64 bits.
  if ((tag == "as_float" || (tag == "as_int" && isArithmetic(origin.op))) && payload.real())
    return builder.getF64FloatAttr(*payload.real());
  if (tag == "as_bool" && payload.boolean())
    return builder.getBoolAttr(*payload.boolean());
  if (tag == "as_string")
    return builder.getStringAttr(payload.string());
  if (tag == "as_memory_format" && readMemoryFormat(payload))
    return integer(static_cast<int64_t>(*readMemoryFormat(payload)));
  if (tag == "as_scalar_type") {
    ElementType type = ElementType::fromCode(payload);
    if (type.dtype)
      return mlir::TypeAttr::get(toType(context, *type.dtype));
    refuse(type.name + " tensors are not supported");
    return {};
  }
  tag.consume_front("as_");
  refuse(operatorName() + " is not supported with an argument of kind '" + tag + "'");
  return {};
}

bool GraphImporter::involvesFloats(Json node) const {
  SmallVector<Json> arguments = node["outputs"].elements();
  for (Json input : node["inputs"].elements())
    arguments.push_back(input["arg"]);
  return any_of(arguments, [&](Json argument) {
    Json code = scope->graph["tensor_values"][valueName(argument)]["dtype"];
    return ElementType::fromCode(code).name.contains("float");
  });
}

GraphImporter::Arguments GraphImporter::readArguments(Json node) {
  constexpr int64_t keywordKind = 2;
  Arguments arguments;
  for (Json input : node["inputs"].elements()) {
    // Torch 2.6 does not say which arguments were keywords.
    bool keyword =
        input["kind"] ? input["kind"].integer() == keywordKind : origin.op.ends_with("out");
    // Beside integer tensors, eager wraps a number such as a hash's 64-bit multiplier.
    std::optional<uint64_t> large = input["arg"]["as_int"].largeInteger();
    Item item;
    if (!large || isArithmetic(origin.op))
      item = readItem(input["arg"]);
    else if (involvesFloats(node))
      item = builder.getF64FloatAttr(static_cast<double>(*large));
    else
      item = integer(static_cast<int64_t>(*large));
    arguments.push_back({input["name"].string(), std::move(item), keyword});
  }
  return arguments;
}

static bool isNegative(sym::Expr value) { return value.range().max < 0; }

/// As a size, a stride or an offset.
static bool isPlausible(sym::Expr value) {
  return !isNegative(value) && value.range().min <= static_cast<int64_t>(kMaxElements) &&
         sym::magnitudeOf(value) <= kMaxElements && sym::lengthOf(value) <= kMaxFormulaLength;
}

aten::TensorType GraphImporter::readType(StringRef name) {
  constexpr int64_t stridedLayout = 7;
  Json meta = scope->graph["tensor_values"][name];
  if (!meta["sizes"].isArray()) {
    reportDamage("the graph gives no type for '" + name + "'");
    return {};
  }
  ElementType element = ElementType::fromCode(meta["dtype"]);
  if (!element.dtype || meta["layout"].integer() != stridedLayout) {
    refuse((element.dtype ? "sparse" : element.name) + " tensors are not supported");
    return {};
  }

  sym::Budget budget(kMaxFormulaSteps);
  if (meta["sizes"].at(kMaxRank)) {
    reportLimit("'" + name + "' has more than " + Twine(kMaxRank) + " axes");
    return {};
  }
  sym::Shape shape;
  for (Json size : meta["sizes"].elements()) {
    std::optional<sym::Expr> value = program.readSize(size);
    if (!value) {
      StringRef text = size["as_expr"]["expr_str"].string();
      if (text.contains("Symbol('u") || text.contains("Symbol('z"))
        refuse(operatorName() +
               " gives a size that depends on data in a way that is not supported");
      else
        refuse(operatorName() + " gives the size " + text +
               ", which cannot be computed exactly from the sizes of the inputs");
      return {};
    }
    // Tracing assumed that no size is 0 or 1, so a range may admit sizes that make this negative.
    if (!sym::provablyLessEqual(0, *value))
      aten::addGuard(function, sym::isLessEqual(0, *value), value->str() + " >= 0");
    shape.push_back(*value);
  }

  sym::Shape strides = sym::rowMajorStrides(shape);
  for (auto [size, stride, recorded] : zip(shape, strides, meta["strides"].elements()))
    // A slice whose step is near 2^63 has one element, and a stride that has overflowed.
    if (sym::Expr given = program.readStride(recorded).value_or(stride);
        size != 1 || isPlausible(given))
      stride = given;
  sym::Expr offset = program.readStride(meta["storage_offset"]).value_or(0);
  return checkedType(name, shape, *element.dtype, strides, offset);
}

aten::TensorType GraphImporter::checkedType(StringRef name, ArrayRef<sym::Expr> shape, DType dtype,
                                            ArrayRef<sym::Expr> strides, sym::Expr offset) {
  if (shape.size() != strides.size() || any_of(shape, isNegative) || any_of(strides, isNegative) ||
      isNegative(offset)) {
    reportDamage("the sizes and strides of '" + name + "' make no sense");
    return {};
  }
  sym::Expr elements = 1, last = offset;
  for (auto [size, stride] : zip(shape, strides)) {
    if (size == 0)
      continue;
    elements = elements * size;
    last = last + (size - 1) * stride;
  }
  if (!isPlausible(elements) || !isPlausible(last) || !all_of(strides, isPlausible) ||
      sym::Budget::isExceeded()) {
    reportLimit("'" + name + "' spans more than 2^" + Twine(Log2_64(kMaxElements)) +
                " elements, or has too intricate a shape");
    return {};
  }
  return aten::TensorType::get(context, shape, toType(context, dtype), strides, offset);
}

mlir::Attribute GraphImporter::integers(ArrayRef<sym::Expr> values) {
  return builder.getArrayAttr(map_to_vector(values, [&](sym::Expr v) { return integer(v); }));
}

} // namespace ingot::archive
