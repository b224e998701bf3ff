// Prints the shim: the tables that describe a library to the runtime, around its entries' code.

#include "Printers.h"

#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

/// C has no empty arrays.
std::string array(StringRef type, ArrayRef<std::string> items, StringRef separator = ", ") {
  if (items.empty())
    return "NULL";
  return formatv("({0}[]){{{1}}", type, llvm::join(items, separator));
}

std::string spellDType(DType dtype) {
  StringRef code = isFloat(dtype) ? "kDLFloat" : "kDLInt";
  if (dtype == DType::Bool)
    code = "kDLBool";
  else if (dtype == DType::U8)
    code = "kDLUInt";
  else if (dtype == DType::BF16)
    code = "kDLBfloat";
  return formatv("{{{0}, {1}, 1}", code, 8 * byteSize(dtype));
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
                  array("const int64_t", shape),
                  array("const int32_t", llvm::map_to_vector(tensor.order, llvm::itostr)),
                  tensor.written ? "INGOT_TENSOR_WRITTEN" : "0");
    addresses.push_back("&" + name);
  }
  return formatv("{0}, {1}", tensors.size(), array("const ingot_tensor_info *const", addresses));
}

llvm::Error printEntry(const Library &library, plan::EntryOp entry, const std::string &prefix,
                       Constants &constants, raw_ostream &os) {
  os << "\n// The entry point " << comment(entry.getSymName()) << "\n\n";
  const std::string inputs = defineTensors(prefix + "_input", describeInputs(entry), os);
  const std::string outputs = defineTensors(prefix + "_output", describeOutputs(entry), os);
  os << formatv("static const ingot_entry_info {0}_info = {{\n"
                "    sizeof(ingot_entry_info), {1},\n    {2},\n    {3}};\n",
                prefix, quote(entry.getSymName()), inputs, outputs);

  Speller spell;
  os << "\nstatic ingot_status " << prefix << "_sizes(IngotCall *call) {\n";
  printSizes(entry, spell, os);
  os << "}\n\nstatic void " << prefix << "_body(IngotCall *call) {\n";
  if (llvm::Error error = printBody(library, entry, spell, constants, os))
    return error;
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
  for (auto [symbol, sharedBytes] : library.functions)
    os << formatv("    {{{0}, {1}},\n", quote(symbol), sharedBytes);
  os << "    {NULL, 0}};\n";
}

void declareCpuFunctions(const Library &library, raw_ostream &os) {
  DenseSet<StringRef> epilogues;
  for (plan::EntryOp entry : library.entries)
    for (plan::GemmOp gemm : entry.getOps<plan::GemmOp>())
      epilogues.insert(gemm.getEpilogue());
  os << "#pragma GCC visibility push(hidden)\n";
  for (const StringRef symbol : llvm::make_first_range(library.functions))
    os << (epilogues.contains(symbol) ? "IngotHostEpilogue " : "IngotHostKernel ") << symbol
       << ";\n";
  os << "#pragma GCC visibility pop\n";
}

std::string entryPrefix(size_t index) { return "entry" + llvm::utostr(index); }

void printDescription(const Library &library, raw_ostream &os) {
  SmallVector<std::string> infos;
  SmallVector<std::string> entries;
  for (auto [index, entry] : llvm::enumerate(library.entries)) {
    infos.push_back("&" + entryPrefix(index) + "_info");
    entries.push_back(formatv("{{&{0}_info, {1}, {0}_sizes, {0}_body}", entryPrefix(index),
                              symbolsOf(entry).size()));
  }
  SmallVector<TensorInfo> states;
  SmallVector<std::string> extents;
  for (const Library::Storage &state : llvm::make_second_range(library.states)) {
    states.push_back(describeStorage(state.global));
    extents.push_back(formatv("{{{0}, {1}}", state.offset, state.bytes));
  }
  SmallVector<std::string> faults;
  if (auto messages = library.module->getAttrOfType<ArrayAttr>("ingot.faults"))
    faults = llvm::map_to_vector(messages.getAsValueRange<StringAttr>(), quote);

  os << "\n// The library\n\n";
  const std::string stateInfos = defineTensors("state", states, os);
  os << formatv("static ingot_model_info model_info = {{\n"
                "    sizeof(ingot_model_info), {0}, {1}, NULL, {2},\n    {3}, {4},\n    {5}};\n",
                quote(library.name), quote(library.target), library.isCuda() ? "kDLCUDA" : "kDLCPU",
                infos.size(), array("const ingot_entry_info *const", infos), stateInfos);

  const StringRef nextLine = ",\n        ";
  os << "\nconst IngotLibrary ingot_library = {\n"
     << "    .info = &model_info,\n"
     << "    .compiler_version = " << quote(compilerVersion()) << ",\n"
     << "    .backend = &ingot_" << (library.isCuda() ? "cuda" : "host") << "_backend,\n"
     << "    .entries = " << array("const IngotEntry", entries, nextLine) << ",\n"
     << "    .weight_bytes = " << library.weightBytes << ",\n"
     << "    .state_bytes = " << library.stateBytes << ",\n"
     << "    .states = " << array("const IngotExtent", extents, nextLine) << ",\n"
     << "    .num_faults = " << faults.size() << ",\n"
     << "    .faults = " << array("const char *const", faults, nextLine) << ",\n};\n";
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

llvm::Expected<std::string> printShim(const Library &library) {
  // The entries come after the constants that they turn out to need.
  Constants constants;
  std::string entries;
  llvm::raw_string_ostream entriesStream(entries);
  for (auto [index, entry] : llvm::enumerate(library.entries))
    if (llvm::Error error =
            printEntry(library, entry, entryPrefix(index), constants, entriesStream))
      return error;

  std::string text;
  llvm::raw_string_ostream os(text);
  os << formatv("// The shim of {0} for {1}, generated by ingot.\n\n#include \"{2}\"\n\n",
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
