// Prints the shim: the tables that describe a library to the runtime, around its entries' code.

#include "Mesh.h"
#include "Stages.h"

#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

StringRef flagsOf(const TensorInfo &tensor) {
  if (tensor.sizedByData)
    return "INGOT_TENSOR_SIZED_BY_DATA";
  return tensor.written ? "INGOT_TENSOR_WRITTEN" : "0";
}

/// Defines an ingot_tensor_info for each tensor, and returns their number and the array of them.
std::string defineTensors(const Twine &prefix, ArrayRef<TensorInfo> tensors, raw_ostream &os) {
  SmallVector<std::string> addresses;
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    const std::string name = (prefix + "_" + Twine(index)).str();
    auto shape = llvm::map_to_vector(
        tensor.shape, [](sym::Expr size) { return llvm::itostr(size.constant().value_or(-1)); });
    os << formatv("static const ingot_tensor_info {0} = {{\n"
                  "    sizeof(ingot_tensor_info), {1}, {2}, {3},\n    {4}, {5}, {6}};\n",
                  name, quote(tensor.name), spellDType(tensor.dtype), shape.size(),
                  spellArray("const int64_t", shape), spellArray("const int32_t", tensor.order),
                  flagsOf(tensor));
    addresses.push_back("&" + name);
  }
  return formatv("{0}, {1}", tensors.size(),
                 spellArray("const ingot_tensor_info *const", addresses));
}

std::string entryPrefix(size_t index) { return "entry" + llvm::utostr(index); }

std::string codePrefix(const Library::Variant &variant, size_t index) {
  return entryPrefix(index) + "_" + variant.target;
}

void printSignature(plan::EntryOp entry, const std::string &prefix, raw_ostream &os) {
  os << "\n// The signature of " << comment(entry.getSymName()) << "\n\n";
  const std::string inputs = defineTensors(prefix + "_input", describeInputs(entry), os);
  const std::string outputs = defineTensors(prefix + "_output", describeOutputs(entry), os);
  os << formatv("static const ingot_entry_info {0}_info = {{\n"
                "    sizeof(ingot_entry_info), {1},\n    {2},\n    {3}};\n",
                prefix, quote(entry.getSymName()), inputs, outputs);
}

llvm::Error printCode(const Library &library, size_t variant, size_t index, Constants &constants,
                      raw_ostream &os) {
  plan::EntryOp entry = library.variants[variant].entries[index];
  const std::string prefix = codePrefix(library.variants[variant], index);
  Speller spell;
  os << "\nstatic ingot_status " << prefix << "_sizes(IngotCall *call) {\n";
  printSizes(entry, spell, os);
  os << "}\n\nstatic void " << prefix << "_body(IngotCall *call) {\n"
     << defineCoordinates(library.variants[variant].module, spell);
  if (llvm::Error error = printBody(library, variant, entry, spell, constants, os))
    return error;
  if (plan::isStaged(entry)) {
    os << "}\n\nstatic ingot_status " << prefix << "_control(IngotCall *call) {\n";
    printControl(entry, spell, os);
  }
  os << "}\n";
  if (!spell.undefined.empty())
    return makeError(Fault::Unsupported, "the size " + spell.undefined + " of '" +
                                             entry.getSymName() +
                                             "' cannot be worked out from the inputs' shapes");
  return llvm::Error::success();
}

void printCudaFunctions(const Library &library, raw_ostream &os) {
  os << "const size_t ingot_cuda_num_functions = " << library.functions.size() << ";\n"
     << "const IngotCudaFunction ingot_cuda_functions[] = {\n";
  for (const auto &[key, function] : library.functions)
    os << formatv(
        "    {{{0}, .variant = {1}, .max_shared_bytes = {2}, .choice = {3}, .schedule = {4}},\n",
        quote(std::get<1>(key)), std::get<0>(key), function.sharedBytes, function.choice,
        function.schedule);
  os << "    {NULL}};\n"
     << "const size_t ingot_cuda_num_choices = " << library.choices.size() << ";\n"
     << "const IngotCudaChoice ingot_cuda_choices[] = {\n";
  for (const auto &[key, schedules] : library.choices)
    os << formatv("    {{{0}, {1},\n     {2}},\n", quote(key.second), schedules.size(),
                  spellArray("const char *const", llvm::map_to_vector(schedules, quote)));
  os << "    {NULL}};\nconst IngotCudaTuner *const ingot_cuda_tuner = "
     << (library.isLazy() ? "&ingot_cuda_lazy_tuner" : "NULL") << ";\n";
}

constexpr StringLiteral kNextLine = ",\n        ";

std::string spellVariant(const Library::Variant &variant) {
  SmallVector<std::string> entries;
  for (auto [index, entry] : llvm::enumerate(variant.entries)) {
    const std::string prefix = codePrefix(variant, index);
    const bool staged = plan::isStaged(entry);
    entries.push_back(formatv("{{&{0}_info, {1}, {2}_sizes, {2}_body, {3}}", entryPrefix(index),
                              callSymbols(entry).size() + staged, prefix,
                              staged ? prefix + "_control" : "NULL"));
  }
  SmallVector<std::string> faults;
  if (auto messages = variant.module->getAttrOfType<ArrayAttr>("ingot.faults"))
    faults = llvm::map_to_vector(messages.getAsValueRange<StringAttr>(), quote);
  return formatv("{{{0}{1}{2}{1}{3}, {4}}", quote(variant.target), kNextLine,
                 spellArray("const IngotEntry", entries, kNextLine), faults.size(),
                 spellArray("const char *const", faults, kNextLine));
}

void printDescription(const Library &library, raw_ostream &os) {
  SmallVector<std::string> infos;
  for (size_t index = 0; index < library.entries().size(); ++index)
    infos.push_back("&" + entryPrefix(index) + "_info");
  SmallVector<TensorInfo> states;
  SmallVector<std::string> extents;
  for (const Library::Storage &state : llvm::make_second_range(library.states)) {
    states.push_back(describeStorage(state.global));
    extents.push_back(formatv("{{{0}, {1}}", state.offset, state.bytes));
  }

  os << "\n// The library\n\n";
  const std::string stateInfos = defineTensors("state", states, os);
  os << formatv("static ingot_model_info model_info = {{\n"
                "    sizeof(ingot_model_info), {0}, {1}, NULL, {2},\n    {3}, {4},\n    {5}};\n",
                quote(library.name), quote(library.target), library.isCuda() ? "kDLCUDA" : "kDLCPU",
                infos.size(), spellArray("const ingot_entry_info *const", infos), stateInfos);

  os << "\nconst IngotLibrary ingot_library = {\n"
     << "    .info = &model_info,\n"
     << "    .compiler_version = " << quote(compilerVersion()) << ",\n"
     << "    .backend = &ingot_" << (library.isCuda() ? "cuda" : "host") << "_backend,\n"
     << "    .num_variants = " << library.variants.size() << ",\n"
     << "    .variants = "
     << spellArray("const IngotVariant", llvm::map_to_vector(library.variants, spellVariant),
                   kNextLine)
     << ",\n"
     << "    .weight_bytes = " << library.weightBytes << ",\n"
     << "    .state_bytes = " << library.stateBytes << ",\n"
     << "    .mesh = " << spellMesh(library) << ",\n"
     << "    .states = " << spellArray("const IngotExtent", extents, kNextLine) << ",\n};\n";
}

llvm::Error checkNames(const Library &library) {
  for (const plan::EntryOp entry : library.entries()) {
    for (const TensorInfo &input : describeInputs(entry))
      if (llvm::Error error = checkText("the name of the input", input.name))
        return error;
    for (const TensorInfo &output : describeOutputs(entry))
      if (llvm::Error error = checkText("the name of the output", output.name))
        return error;
  }
  return llvm::Error::success();
}

constexpr const char *kExports = R"(
INGOT_EXPORT const ingot_api *ingot_get_api(void) {{ return ingot_library_api(); }
INGOT_EXPORT const ingot_api *{0}_get_api(void) {{ return ingot_library_api(); }
INGOT_EXPORT ingot_status {0}_load(const ingot_model_options *options, ingot_model **model,
    ingot_error *error) {{
  return ingot_library_api()->model_load(options, model, error);
}
)";

} // namespace

void declareCpuFunctions(const Library &library, raw_ostream &os) {
  DenseSet<StringRef> epilogues;
  for (plan::EntryOp entry : library.entries())
    for (plan::GemmOp gemm : entry.getOps<plan::GemmOp>())
      epilogues.insert(gemm.getEpilogue());
  os << "#pragma GCC visibility push(hidden)\n";
  for (const auto &[variant, symbol, schedule] : llvm::make_first_range(library.functions))
    os << (epilogues.contains(symbol) ? "IngotHostEpilogue " : "IngotHostKernel ") << symbol
       << ";\n";
  os << "#pragma GCC visibility pop\n";
}

llvm::Expected<std::string> printShim(const Library &library) {
  if (llvm::Error error = checkNames(library))
    return error;
  // The entries come after the constants that they turn out to need.
  Constants constants;
  std::string entries;
  llvm::raw_string_ostream entriesStream(entries);
  for (auto [index, entry] : llvm::enumerate(library.entries())) {
    printSignature(entry, entryPrefix(index), entriesStream);
    for (size_t variant = 0; variant < library.variants.size(); ++variant)
      if (llvm::Error error = printCode(library, variant, index, constants, entriesStream))
        return error;
  }

  std::string text;
  llvm::raw_string_ostream os(text);
  os << formatv("// The shim of {0} for {1}, generated by ingot.\n\n#include "
                "\"core/mesh.h\"\n#include \"core/stages.h\"\n#include \"{2}\"\n\n",
                library.name, comment(library.target),
                library.isCuda() ? "cuda/launch.h" : "core/host.h");
  if (library.isCuda())
    printCudaFunctions(library, os);
  else
    declareCpuFunctions(library, os);
  os << constants.kernels.definitions() << constants.mapFormats.definitions() << entries;
  printDescription(library, os);
  os << formatv(kExports, library.name);
  return text;
}

} // namespace ingot::shim
