// An exported program's interface: its inputs and outputs, size symbols and guards.

#include "Program.h"

#include "Errors.h"
#include "Limits.h"
#include "ingot/Archive/Formula.h"
#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Symbolic/Budget.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace llvm;

namespace ingot::archive {

StringRef valueName(Json argument) {
  auto [tag, payload] = argument.variant();
  return tag == "as_tensor" ? payload["name"].string() : payload["as_name"].string();
}

Program::Program(Json root)
    : graph(root["graph_module"]["graph"]), root(root),
      callSignature(root["graph_module"]["module_call_graph"].at(0)["signature"]) {}

Expected<std::unique_ptr<Program>> Program::read(const Archive &archive) {
  Expected<std::unique_ptr<Program>> program = read(archive.getContents().program.root());
  if (!program)
    return archive.blame(program.takeError());
  return program;
}

Expected<std::unique_ptr<Program>> Program::read(Json root) {
  std::unique_ptr<Program> program(new Program(root));
  sym::Budget budget(kMaxFormulaSteps);
  if (Error error = program->readInputs())
    return error;
  if (Error error = program->readOutputs())
    return error;
  if (Error error = program->nameInputs())
    return error;
  if (Error error = program->readGuards())
    return error;
  if (sym::Budget::isExceeded())
    return pastLimit(kExcessiveFormula);
  return program;
}

/// A `Dim` that appears only in derived sizes is recorded as 2 or more, whatever was asked for, but
/// the ranges of those sizes are right.
int64_t Program::leastRoot(StringRef name) const {
  const sym::Expr symbol = sym::Expr::symbol(name);
  auto onlyIt = [&](StringRef other) {
    return other == name ? std::optional(symbol) : std::nullopt;
  };
  int64_t least = 2;
  for (auto [key, bounds] : root["range_constraints"].members()) {
    if (!key.contains(name))
      continue;
    const sym::Expr size = parseFormula(key, {onlyIt}).value_or(0);
    const int64_t slope = sym::coefficientOf(size, symbol).value_or(0).constant().value_or(0);
    const std::optional<int64_t> min = bounds["min_val"].integer();
    while (min && slope > 0 && least > 0 &&
           static_cast<__int128>(slope) * (least - 1) + size.offset() >= *min)
      --least;
  }
  return least;
}

std::optional<sym::Expr> Program::symbolNamed(StringRef name) {
  if (auto bound = meanings.symbols.find(name); bound != meanings.symbols.end())
    return bound->second;
  if (!name.starts_with("s") || !all_of(name.drop_front(), isDigit))
    return std::nullopt;
  if (auto known = sizeSymbols.find(name); known != sizeSymbols.end())
    return known->second;
  Json bounds = root["range_constraints"][name];
  sym::Range range;
  range.min = std::max<int64_t>(bounds["min_val"].integer().value_or(0), 0);
  if (static_cast<uint64_t>(range.min) > kMaxElements || sizeSymbols.size() > kMaxSymbols) {
    sym::Budget::exceed();
    return std::nullopt;
  }
  if (int64_t max = bounds["max_val"].integer().value_or(-1); max >= range.min && max < 1LL << 62)
    range.max = max;
  if (range.min == 2)
    range.min = leastRoot(name);
  // Dim.AUTO and Dim.DYNAMIC record a minimum of 2, yet torch accepts 1. Functionalization guards
  // the views that really need more.
  if (range.min == 2 && range.max == sym::kUnbounded)
    range.min = 1;
  return sizeSymbols[name] = sym::Expr::symbol(name, range);
}

std::optional<sym::Expr> Program::readStride(Json stride) {
  auto [tag, payload] = stride.variant();
  if (std::optional<int64_t> integer = payload.integer())
    return sym::Expr(*integer);
  if (std::optional<bool> flag = payload.boolean())
    return sym::Expr(*flag ? 1 : 0);
  StringRef text = payload["expr_str"].string();
  auto [entry, isNew] = formulas.try_emplace(text);
  if (!isNew)
    return entry->second;
  std::string formula = text.str();
  for (const auto &[part, name] : meanings.aliases)
    for (size_t at = 0;
         formula.size() <= kMaxFormulaBytes && (at = formula.find(part, at)) != std::string::npos;
         at += name.size())
      formula.replace(at, part.size(), name);
  return entry->second = parseFormula(formula, {[&](StringRef name) { return symbolNamed(name); }});
}

StringRef Program::dataSymbolOf(Json size) {
  StringRef text = textOf(size);
  return text.consume_front("Symbol('") && text.starts_with("u") ? text.split('\'').first : "";
}

bool Program::isOpen(Json size) const {
  return !dataSymbolOf(size).empty() && !meanings.symbols.contains(dataSymbolOf(size));
}

sym::Range Program::rangeOf(Json size) const {
  Json bounds = root["range_constraints"][dataSymbolOf(size)];
  sym::Range range{-sym::kUnbounded, sym::kUnbounded};
  // Older versions record a minimum of 2 for whatever is a size. Where the model asserts as much,
  // that is still checked.
  if (std::optional<int64_t> min = bounds["min_val"].integer();
      min && *min > -(1LL << 62) && *min < 1LL << 62)
    range.min = *min == 2 ? 0 : *min;
  if (auto max = bounds["max_val"].integer(); max && *max > range.min && *max < 1LL << 62)
    range.max = *max;
  return range;
}

void Program::bind(Json size, sym::Expr value) {
  std::string name = dataSymbolOf(size).str();
  if (name.empty() && !textOf(size).empty()) {
    name = "alias" + utostr(meanings.aliases.size());
    meanings.aliases.emplace_back(textOf(size), name);
  }
  meanings.symbols[name] = value;
  formulas.clear();
}

void Program::setMeanings(Meanings restored) {
  meanings = std::move(restored);
  formulas.clear();
}

std::optional<sym::Expr> Program::readSize(Json size) {
  std::optional<sym::Expr> value = readStride(size);
  auto isKnown = [&](const sym::Atom *leaf) {
    return symbols.contains(leaf->self) || prim::dependsOnData(leaf->self);
  };
  return value && all_of(value->leaves(), isKnown) ? value : std::nullopt;
}

SmallVector<std::optional<sym::Expr>> Program::sizesOf(const Leaf &input) {
  StringRef node = valueName(input.argument);
  if (input.kind == Leaf::Size)
    return {readStride(graph["sym_int_values"][node]), sym::Expr(0)};
  return map_to_vector(metaOf(node)["sizes"].elements(),
                       [&](Json size) { return readStride(size); });
}

/// Unwraps `{"as_sym_int": {"as_int": 3}}`, and gives nothing unless the argument is a literal.
static std::optional<Json> literalOf(Json argument) {
  auto [tag, payload] = argument.variant();
  if (tag.starts_with("as_sym_"))
    return literalOf(payload);
  if (is_contained({"as_none", "as_int", "as_float", "as_bool", "as_string"}, tag))
    return argument;
  return std::nullopt;
}

Error Program::readInputs() {
  SmallVector<Json> specs = root["graph_module"]["signature"]["input_specs"].elements();
  if (specs.size() != graph["inputs"].elements().size())
    return damaged("its signature and its graph have different numbers of inputs");
  StringSet<> nodes;
  for (Json spec : specs) {
    auto [tag, payload] = spec.variant();
    Json argument = payload["arg"];
    if (tag == "parameter" || tag == "buffer" || tag == "tensor_constant") {
      lifted.push_back({argument["name"].string(), payload[(tag + "_name").str()].string(),
                        tag == "tensor_constant" ? "constant" : tag});
      if (!nodes.insert(lifted.back().node).second)
        return damaged("its signature lists '" + lifted.back().node + "' twice");
      lifted.back().requiresGrad =
          tag == "parameter" &&
          metaOf(lifted.back().node)["requires_grad"].boolean().value_or(false);
    } else if (tag == "constant_input") {
      inputs.push_back({Leaf::Constant, payload["value"], payload["name"].string().str()});
    } else if (tag != "user_input") {
      return unsupported("takes an input of kind '" + tag + "', which is not supported");
    } else if (std::optional<Json> literal = literalOf(argument)) {
      inputs.push_back({Leaf::Constant, *literal});
    } else if (argument["as_tensor"] || argument["as_sym_int"]) {
      inputs.push_back(
          {argument["as_tensor"] ? Leaf::Tensor : Leaf::Size, argument, valueName(argument).str()});
      if (!nodes.insert(valueName(argument)).second)
        return damaged("its signature lists '" + valueName(argument) + "' twice");
      for (std::optional<sym::Expr> size : sizesOf(inputs.back()))
        for (const sym::Atom *leaf : size.value_or(0).leaves())
          symbols.insert(leaf->self);
      if (sizeSymbols.size() > kMaxSymbols)
        return pastLimit("its inputs have more than " + Twine(kMaxSymbols) + " dynamic sizes");
    } else {
      return unsupported("takes an input " + argument.variant().first + ", which is not supported");
    }
  }
  return Error::success();
}

Error Program::readOutputs() {
  SmallVector<Json> specs = root["graph_module"]["signature"]["output_specs"].elements();
  SmallVector<Json> values = graph["outputs"].elements();
  if (specs.size() != values.size())
    return damaged("its signature and its graph have different numbers of outputs");
  for (auto [spec, value] : zip(specs, values)) {
    auto [tag, payload] = spec.variant();
    if (tag == "loss_output")
      loss = count_if(outputs, [](const Leaf &leaf) { return leaf.kind != Leaf::Constant; });
    if (tag.consume_front("gradient_to_")) {
      gradients.push_back({Leaf::Tensor, value, payload[(tag + "_name").str()].string().str()});
    } else if (tag == "user_output" || tag == "loss_output") {
      std::optional<Json> literal = literalOf(value);
      if (!literal && valueName(value).empty())
        return unsupported("returns a value " + value.variant().first + ", which is not supported");
      Leaf::Kind kind = value["as_tensor"] ? Leaf::Tensor : Leaf::Scalar;
      outputs.push_back({literal ? Leaf::Constant : kind, literal.value_or(value)});
    } else if (tag == "user_input_mutation") {
      mutations.push_back({value, payload["user_input_name"].string()});
    } else if (tag.consume_back("_mutation")) {
      StringRef name = payload[(tag + "_name").str()].string();
      auto target = find_if(lifted, [&](const Lifted &input) { return input.name == name; });
      if (target == lifted.end())
        return damaged("it writes '" + name + "', which is not one of its inputs");
      mutations.push_back({value, target->node});
    } else {
      return unsupported("has an output of kind '" + tag + "', which is not supported");
    }
  }
  return Error::success();
}

/// A container's keys or field names, if its context lists them.
static SmallVector<std::string> keysOf(Json spec, Json namedTuples) {
  StringRef context = spec["context"].string();
  JsonDocument decoded =
      expectedToOptional(JsonDocument::parse(context, "")).value_or(JsonDocument());
  Json keys = namedTuples[context]["field_names"];
  if (!keys)
    keys = decoded.root();
  if (Json inDefaultDict = spec["context"]["dict_context"])
    keys = inDefaultDict;
  // A dataclass lists the fields that are set, and then those that are None.
  if (keys.at(0).isArray())
    keys = keys.at(0);
  return map_to_vector(keys.elements(), [](Json key) {
    return key.integer() ? itostr(*key.integer()) : key.string().str();
  });
}

void Program::visitInputs(Json spec, ArrayRef<std::string> paths, size_t &next) {
  if (!spec["type"]) {
    for (const std::string &path : paths)
      inputPaths.try_emplace(path, next);
    ++next;
    return;
  }
  SmallVector<std::string> keys = keysOf(spec, root["graph_module"]["treespec_namedtuple_fields"]);
  SmallVector<Json> children = spec["children_spec"].elements();
  for (auto [position, child] : enumerate(children)) {
    std::string key = keys.size() == children.size() ? keys[position] : utostr(position);
    // No guard names a path that is cut short, so one on so long a path is refused.
    auto extend = [&](const std::string &path) {
      return (path + "/" + key).substr(0, kMaxNameBytes);
    };
    visitInputs(child, map_to_vector(paths, extend), next);
  }
}

Error Program::nameInputs() {
  JsonDocument spec;
  if (StringRef text = callSignature["in_spec"].string(); !text.empty())
    if (Error error = JsonDocument::parse(text, "the structure of its inputs").moveInto(spec))
      return error;
  Json halves = spec.root().at(1)["children_spec"];
  SmallVector<Json> arguments = halves.at(0)["children_spec"].elements();
  append_range(arguments, halves.at(1)["children_spec"].elements());

  size_t next = 0;
  for (auto [position, argument] : enumerate(arguments)) {
    StringRef name = callSignature["forward_arg_names"].at(position).string();
    // Placeholders are lower-cased, and torch 2.6 could swap those of keyword arguments.
    if (!argument["type"] && next < inputs.size() && !name.empty())
      inputs[next].name = name.str();
    SmallVector<std::string> paths = {("/" + name).str()};
    // The elements of `*args` are named args_0, args_1, ...
    if (auto [stem, number] = name.rsplit('_'); !number.empty() && all_of(number, isDigit))
      paths.push_back(("/" + stem + "/" + number).str());
    visitInputs(argument, paths, next);
  }

  StringSet<> taken;
  for (auto [position, input] : enumerate(inputs)) {
    inputPaths.try_emplace("/flat_args/" + utostr(position), position);
    while (input.name.empty() || !taken.insert(input.name).second)
      input.name += "_" + utostr(position);
  }
  return Error::success();
}

std::optional<sym::Expr> Program::inputAt(ArrayRef<std::string> path, std::optional<int64_t> axis) {
  auto found = inputPaths.find("/" + join(path, "/"));
  // A member of `**kwargs` is an argument of its own in the signature.
  if (found == inputPaths.end() && path.size() > 1)
    found = inputPaths.find("/" + join(path.drop_front(), "/"));
  if (found == inputPaths.end() || found->second >= inputs.size())
    return std::nullopt;
  const Leaf &input = inputs[found->second];
  if (axis.has_value() != (input.kind == Leaf::Tensor))
    return std::nullopt;
  if (input.kind == Leaf::Constant)
    return input.argument["as_int"] ? readStride(input.argument) : std::nullopt;
  SmallVector<std::optional<sym::Expr>> sizes = sizesOf(input);
  auto position = static_cast<size_t>(axis.value_or(0));
  return position < sizes.size() ? sizes[position] : std::nullopt;
}

/// L['x'] reads better as x.
std::string Program::spellGuard(StringRef text) const {
  std::string spelled;
  while (true) {
    auto [before, after] = text.split("L['");
    spelled += before;
    if (after.empty())
      return spelled;
    auto [name, tail] = after.split("']");
    size_t position = 0;
    if (name == "flat_args" && tail.consume_front("[") && !tail.consumeInteger(10, position) &&
        tail.consume_front("]") && position < inputs.size())
      name = inputs[position].name;
    spelled += name.take_front(kMaxNameBytes);
    text = tail;
  }
}

Error Program::readGuards() {
  auto add = [&](std::optional<sym::Expr> holds, std::string text) -> Error {
    if (guards.size() == kMaxGuards)
      return pastLimit("it has more than " + Twine(kMaxGuards) + " guards");
    if (sym::Budget::isExceeded())
      return pastLimit(kExcessiveFormula);
    guards.push_back({holds, std::move(text)});
    return Error::success();
  };
  auto symbol = [&](StringRef name) {
    std::optional<sym::Expr> found = symbolNamed(name);
    return found && symbols.contains(*found) ? found : std::nullopt;
  };
  auto input = [&](ArrayRef<std::string> path, std::optional<int64_t> axis) {
    return inputAt(path, axis);
  };
  for (Json code : root["guards_code"].elements()) {
    StringRef text = code.string();
    // These describe eager's layout of an input; a compiled entry checks its own.
    if (text.contains(".stride()") || text.contains(".storage_offset()") || text.contains("._base"))
      continue;
    if (Error error = add(parseFormula(text, {symbol, input}), spellGuard(text)))
      return error;
  }
  // A derived size may have a narrower range than its symbol implies.
  for (auto [key, bounds] : root["range_constraints"].members()) {
    std::optional<sym::Expr> size = parseFormula(key, {symbol});
    std::optional<int64_t> max = bounds["max_val"].integer();
    if (size && max && *max < 1LL << 62 && !sym::provablyLessEqual(*size, *max))
      if (Error error = add(sym::isLessEqual(*size, *max), (key + " <= " + Twine(*max)).str()))
        return error;
  }
  return Error::success();
}

static json::Object describeConstant(Json literal) {
  auto [tag, value] = literal.variant();
  if (tag == "as_int")
    return json::Object{{"value", value.integer()}};
  if (tag == "as_bool")
    return json::Object{{"value", value.boolean()}};
  if (tag == "as_string")
    return json::Object{{"value", value.string()}};
  if (tag != "as_float")
    return json::Object{{"value", nullptr}};
  double real = value.real().value_or(0);
  if (std::isfinite(real))
    return json::Object{{"value", real}, {"float", true}};
  StringRef infinity = real > 0 ? "inf" : "-inf";
  return json::Object{{"value", std::isnan(real) ? "nan" : infinity}, {"float", true}};
}

static json::Array describeLeaves(ArrayRef<Leaf> leaves) {
  static constexpr StringRef kinds[] = {"tensor", "constant", "size", "scalar"};
  json::Array described;
  int64_t index = 0;
  for (const Leaf &leaf : leaves) {
    json::Object object = leaf.kind == Leaf::Constant ? describeConstant(leaf.argument)
                                                      : json::Object{{"index", index++}};
    object["kind"] = kinds[leaf.kind];
    if (!leaf.name.empty())
      object["name"] = leaf.name;
    described.push_back(std::move(object));
  }
  return described;
}

std::string Program::describeCalling(bool withGradients) const {
  auto strings = [](Json list) {
    return json::Array(map_range(list.elements(), [](Json item) { return item.string(); }));
  };
  json::Object fields;
  for (auto [type, entry] : root["graph_module"]["treespec_namedtuple_fields"].members())
    fields[type] = strings(entry["field_names"]);
  // A joint graph returns one flat tuple, which its own spec does not describe.
  std::vector<Leaf> results = outputs;
  std::string spec = callSignature["out_spec"].string().str();
  if (withGradients && !gradients.empty()) {
    append_range(results, gradients);
    SmallVector<StringRef> leaves(results.size(),
                                  R"({"type":null,"context":null,"children_spec":[]})");
    spec = R"([1,{"type":"builtins.tuple","context":"null","children_spec":[)" + join(leaves, ",") +
           "]}]";
  }
  std::string text;
  raw_string_ostream(text) << json::Value(
      json::Object{{"arg_names", strings(callSignature["forward_arg_names"])},
                   {"in_spec", callSignature["in_spec"].string()},
                   {"out_spec", spec},
                   {"inputs", describeLeaves(inputs)},
                   {"outputs", describeLeaves(results)},
                   {"namedtuple_fields", std::move(fields)}});
  return text;
}

} // namespace ingot::archive
