// Mutates a graph as JSON, and not as bytes, so that most inputs get past the parser.

#include "ingot/Dialect/Aten/OperatorTable.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cstring>
#include <random>

extern "C" size_t LLVMFuzzerMutate(char *data, size_t size, size_t maxSize);

using namespace llvm;
using ingot::aten::ValueKind;
using json::Array;
using json::Object;
using json::Value;

namespace {

constexpr int64_t kNumbers[] = {0,         1,         2,         3,         4,        5,  7,
                                12,        13,        16,        17,        29,       -1, -2,
                                1LL << 31, 1LL << 47, 1LL << 62, INT64_MAX, INT64_MIN};
constexpr StringRef kTags[] = {
    "as_tensor",    "as_tensors",     "as_optional_tensors", "as_int",      "as_ints",
    "as_float",     "as_bool",        "as_string",           "as_none",     "as_name",
    "as_expr",      "as_sym_int",     "as_sym_ints",         "as_sym_bool", "as_sym_bools",
    "as_sym_float", "as_scalar_type", "as_memory_format",    "as_graph",    ""};

/// A value, and the key that it or its array has.
struct Place {
  StringRef key;
  Value *value;
};

void collect(StringRef key, Value &value, std::vector<Place> &places) {
  places.push_back({key, &value});
  if (Array *array = value.getAsArray())
    for (Value &element : *array)
      collect(key, element, places);
  if (Object *object = value.getAsObject())
    for (auto &[name, member] : *object)
      collect(name, member, places);
}

class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  /// What is put in comes from `donor`, which may be `document` itself.
  void mutate(Value &document, Value &donor) {
    places.clear();
    donations.clear();
    collect("", document, places);
    collect("", donor, donations);
    // Nodes are a small part of the text, and most of what the importer reads.
    Place place = pick(places);
    if (Value *node = below(2) ? find(places, "nodes", Value::Object) : nullptr) {
      if (below(4) == 0)
        return callAnother(*node->getAsObject());
      places.clear();
      collect("nodes", *node, places);
      place = pick(places);
    }
    if (below(3) != 0)
      change(place);
    else if (Value *like = find(donations, place.key, place.value->kind()))
      *place.value = Value(*like);
  }

  size_t below(size_t limit) { return random() % limit; }

private:
  template <class Range>
  auto pick(const Range &range) -> std::remove_cvref_t<decltype(range[0])> {
    return range[below(std::size(range))];
  }

  Value *find(ArrayRef<Place> among, StringRef key, Value::Kind kind) {
    std::vector<Value *> found;
    for (Place place : among)
      if (place.key == key && place.value->kind() == kind)
        found.push_back(place.value);
    return found.empty() ? nullptr : pick(found);
  }

  Value borrow(StringRef key, Value::Kind kind) {
    Value *found = find(donations, key, kind);
    return found ? *found : nullptr;
  }

  void change(Place place) {
    Value &value = *place.value;
    if (below(16) == 0) {
      value = Value(*pick(donations).value);
    } else if (Array *array = value.getAsArray()) {
      changeArray(place.key, *array);
    } else if (Object *object = value.getAsObject(); object && !object->empty()) {
      auto member = std::next(object->begin(), static_cast<ptrdiff_t>(below(object->size())));
      Value payload = std::move(member->second);
      object->erase(member);
      if (object->empty())
        (*object)[pick(kTags)] = std::move(payload);
    } else if (std::optional<StringRef> text = value.getAsString()) {
      value = below(2) ? borrow("name", Value::String) : changeText(text->str());
    } else if (std::optional<bool> flag = value.getAsBoolean()) {
      value = !*flag;
    } else {
      value = below(32) ? Value(pick(kNumbers)) : Value(UINT64_MAX);
    }
  }

  void changeArray(StringRef key, Array &array) {
    auto position = [&] { return array.begin() + static_cast<ptrdiff_t>(below(array.size())); };
    if (array.empty())
      array.push_back(borrow(key, Value::Object));
    else if (below(3) == 0)
      array.erase(position());
    else if (below(3) == 0)
      std::swap(*position(), *position());
    else
      array.insert(position(), below(2) ? Value(array[0]) : borrow(key, array[0].kind()));
  }

  Value changeText(std::string text) {
    const size_t size = text.size();
    text.resize(size + 32);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
    return json::isUTF8(text) ? text : json::fixUTF8(text);
  }

  Value argumentFor(const ingot::aten::Parameter &parameter) {
    auto element = [&]() -> std::pair<std::string, Value> {
      switch (parameter.kind) {
      case ValueKind::Tensor:
        return {"as_tensor", borrow("as_tensor", Value::Object)};
      case ValueKind::Bool:
        return {"as_bool", below(2) == 0};
      case ValueKind::String:
        return {"as_string", "none"};
      case ValueKind::DType:
        return {"as_scalar_type", pick(kNumbers)};
      default:
        if (below(4) == 0)
          return {"as_sym_int", borrow("as_sym_int", Value::Object)};
        return {"as_int", pick(kNumbers)};
      }
    };
    auto [tag, payload] = element();
    if (!parameter.list)
      return Object{{tag, std::move(payload)}};
    return Object{{tag + "s", Array(std::vector<Value>(below(3), payload))}};
  }

  /// Makes a node call any row of the table, with arguments of the kinds that it takes.
  void callAnother(Object &node) {
    const ingot::aten::Schema &schema = pick(ingot::aten::allOperators())->schema;
    Array inputs;
    for (const ingot::aten::Parameter &parameter : schema.arguments)
      if (!parameter.defaultValue || below(4) == 0)
        inputs.push_back(
            Object{{"name", parameter.name},
                   {"arg", below(8) ? argumentFor(parameter) : borrow("arg", Value::Object)},
                   {"kind", parameter.keywordOnly ? 2 : 1}});
    node["target"] = "torch.ops." + schema.qualifiedName();
    node["inputs"] = std::move(inputs);
  }

  std::mt19937 random;
  std::vector<Place> places, donations;
};

Value parse(const char *data, size_t size) {
  return expectedToOptional(json::parse({data, size})).value_or(nullptr);
}

/// Gives 0, and writes nothing, if the text is too long.
size_t print(const Value &document, char *out, size_t maxSize) {
  const std::string text = formatv("{0}", document);
  if (text.size() > maxSize)
    return 0;
  std::memcpy(out, text.data(), text.size());
  return text.size();
}

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char *data, size_t size, size_t maxSize, unsigned seed) {
  Mutator mutator(seed);
  Value document = parse(data, size);
  if (!document.getAsObject() || mutator.below(64) == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  mutator.mutate(document, document);
  return print(document, data, maxSize);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const char *data, size_t size, const char *other,
                                            size_t otherSize, char *out, size_t maxSize,
                                            unsigned seed) {
  Value document = parse(data, size), donor = parse(other, otherSize);
  Mutator(seed).mutate(document, donor);
  return print(document, out, maxSize);
}
