// What `ingot inspect` shows of an archive.

#include "ingot/Archive/Description.h"

#include "GraphImporter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace ingot::archive {

static Description::Tensor describeTensor(Program &program, StringRef node, std::string name) {
  Json meta = program.metaOf(node);
  Description::Tensor tensor{std::move(name), ElementType::fromCode(meta["dtype"]).name.str()};
  for (Json size : meta["sizes"].elements()) {
    std::optional<sym::Expr> value = program.readSize(size);
    tensor.shape.push_back(value ? value->str() : "?");
  }
  return tensor;
}

static std::string pythonLiteral(Json literal) {
  auto [tag, value] = literal.variant();
  if (tag == "as_int")
    return itostr(value.integer().value_or(0));
  if (tag == "as_float")
    return formatv("{0}", json::Value(value.real().value_or(0)));
  if (tag == "as_string")
    return formatv("{0}", json::Value(value.string()));
  if (tag == "as_bool")
    return value.boolean() == true ? "True" : "False";
  return "None";
}

static void describeSignature(Program &program, Description &description) {
  for (const Leaf &input : program.inputs) {
    if (input.kind == Leaf::Constant)
      description.constantInputs.emplace_back(input.name, pythonLiteral(input.argument));
    else if (input.kind == Leaf::Tensor)
      description.inputs.push_back(describeTensor(program, valueName(input.argument), input.name));
    else if (std::optional<sym::Expr> size = program.sizesOf(input)[0])
      description.inputs.push_back({input.name, "uint8", {size->str(), "0"}});
  }
  for (const Leaf &output : program.outputs) {
    std::string name = "output_" + utostr(description.outputs.size());
    if (output.kind == Leaf::Tensor)
      description.outputs.push_back(describeTensor(program, valueName(output.argument), name));
    else if (output.kind == Leaf::Scalar && output.argument["as_sym_bool"])
      description.outputs.push_back({name, "bool"});
    else if (output.kind == Leaf::Scalar)
      description.outputs.push_back({name, output.argument["as_sym_int"] ? "int64" : "float64"});
  }
  for (sym::Expr symbol : program.symbols) {
    auto [min, max] = symbol.range();
    description.symbols.push_back(
        {symbol.str(), min, max == sym::kUnbounded ? std::nullopt : std::optional(max)});
  }
  for (const Guard &guard : program.guards)
    if (guard.holds != sym::Expr(1))
      description.guards.push_back(guard.text);
}

static void describeWeights(const Archive::Contents &contents, Program &program,
                            Description &description) {
  StringSet<> counted;
  for (const Lifted &input : program.lifted) {
    Description::Weight weight{describeTensor(program, input.node, input.name.str()),
                               input.kind.str()};
    Json meta = program.metaOf(input.node);
    weight.bytes = ElementType::fromCode(meta["dtype"]).bytes;
    for (Json size : meta["sizes"].elements())
      weight.bytes *= size["as_int"].integer().value_or(0);
    if (StoredTensor stored = contents.tensors.lookup(input.name); !stored.isAbsent())
      weight.file = stored.file;
    if (!weight.file.empty() && counted.insert(weight.file).second)
      description.weightBytes += contents.sizeOf(weight.file);
    description.weights.push_back(std::move(weight));
  }
}

static std::map<StringRef, int64_t> countTargets(Json outermost) {
  std::map<StringRef, int64_t> counts;
  SmallVector<Json> graphs = {outermost};
  while (!graphs.empty()) {
    for (Json node : graphs.pop_back_val()["nodes"].elements()) {
      StringRef target = node["target"].string();
      target.consume_front("torch.ops.");
      ++counts[target];
      for (Json input : node["inputs"].elements())
        if (Json inner = input["arg"]["as_graph"])
          graphs.push_back(inner["graph"]);
    }
  }
  return counts;
}

Expected<Description> describe(const Archive &archive) {
  Expected<std::unique_ptr<Program>> program = Program::read(archive);
  if (!program)
    return program.takeError();
  Json root = archive.getContents().program.root(), schema = root["schema_version"];
  Description description;
  description.torchVersion = root["torch_version"].string();
  description.schemaVersion = itostr(schema["major"].integer().value_or(0)) + "." +
                              itostr(schema["minor"].integer().value_or(0));
  describeSignature(**program, description);
  describeWeights(archive.getContents(), **program, description);
  for (auto [target, calls] : countTargets((*program)->graph))
    description.operators.push_back({target.str(), calls, GraphImporter::knowsTarget(target)});
  return description;
}

} // namespace ingot::archive
