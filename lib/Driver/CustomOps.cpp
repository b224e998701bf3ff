#include "CustomOps.h"

#include "ingot/Driver/JsonFile.h"
#include "ingot/Driver/TextFile.h"
#include "ingot/Passes/External.h"
#include "ingot/Support/Error.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using llvm::createStringError;
using llvm::Error;
using llvm::formatv;
namespace json = llvm::json;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;
constexpr size_t kMostOperators = 1000, kMostKernelMegabytes = 64;

bool isIdentifier(StringRef text) {
  return !text.empty() && !llvm::isDigit(text.front()) &&
         llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

} // namespace

llvm::Expected<CustomOps> CustomOps::read(StringRef path, bool forGpu) {
  CustomOps ops;
  SmallString<128> absolute = path;
  std::ignore = llvm::sys::fs::make_absolute(absolute);
  ops.folder = llvm::sys::path::parent_path(absolute);
  llvm::Expected<json::Object> root = readJsonObject(path);
  if (Error error = root ? ops.parse(*root, forGpu) : root.takeError())
    return makeError(Fault::BadInput, "cannot use the custom operators of " + path + ": " +
                                          llvm::toString(std::move(error)));
  return ops;
}

Error CustomOps::parse(const json::Object &root, bool forGpu) {
  if (Error error = checkFormat(root, kFormat))
    return error;
  if (!root.getInteger("format") || !root.getArray("operators"))
    return createStringError(R"(it lacks "format" or "operators"; see docs/custom-ops.md)");
  if (Error error = checkKeys(root, {"format", "operators", "cpu", "cuda"}))
    return error;

  if (root.getArray("operators")->size() > kMostOperators)
    return createStringError(formatv("it has more than {0} operators", kMostOperators));

  const StringRef device = forGpu ? "cuda" : "cpu";
  for (auto [index, item] : llvm::enumerate(*root.getArray("operators")))
    if (Error error = parseOperator(item, device))
      return createStringError("operator " + Twine(index) + ": " +
                               llvm::toString(std::move(error)));
  if (root.get(device) && !root.getObject(device))
    return createStringError("\"" + device + "\" must be an object");
  return root.get(device) ? parseCode(*root.getObject(device), forGpu) : Error::success();
}

Error CustomOps::parseOperator(const json::Value &item, StringRef device) {
  const json::Object *fields = item.getAsObject();
  if (!fields || !fields->getString("schema"))
    return createStringError(R"(it needs a "schema")");
  if (Error error = checkKeys(*fields, {"schema", "cpu", "cuda", "sharding"}))
    return error;
  for (const StringRef key : sortedKeys(*fields))
    if (!fields->getString(key))
      return createStringError("\"" + key + "\" must be a string");

  llvm::Expected<StringRef> name = declareExternalOperator(*fields->getString("schema"));
  if (!name)
    return name.takeError();
  if (llvm::is_contained(llvm::map_range(operators, std::mem_fn(&Operator::name)), *name))
    return createStringError(*name + " is declared twice");
  const std::optional<StringRef> symbol = fields->getString(device);
  if (symbol && (!isIdentifier(*symbol) || symbol->starts_with("ingot_")))
    return createStringError("\"" + device +
                             "\" must name a C function, and one that does not begin with ingot_");
  operators.push_back(
      {name->str(), symbol.value_or("").str(), fields->getString("sharding").value_or("").str()});
  return Error::success();
}

Error CustomOps::parseCode(const json::Object &code, bool forGpu) {
  const StringRef keys[] = {"sources", "compile_flags", "link_flags", "kernels"};
  if (Error error = checkKeys(code, ArrayRef(keys).drop_back(!forGpu)))
    return error;
  for (auto [key, list] :
       llvm::zip(keys, std::array{&sources, &compileFlags, &linkFlags, &kernels}))
    if (Error error = readStrings(code, key, *list))
      return error;

  for (std::string &flag : llvm::concat<std::string>(compileFlags, linkFlags))
    flag = llvm::join(llvm::split(flag, "{folder}"), folder);
  for (std::string &path : llvm::concat<std::string>(sources, kernels)) {
    if (!llvm::sys::path::is_absolute(path))
      path = (folder + "/" + Twine(path)).str();
    if (!llvm::sys::fs::is_regular_file(path))
      return createStringError("there is no file " + path);
  }
  return Error::success();
}

void CustomOps::annotate(ModuleOp module) const {
  Builder builder(module.getContext());
  NamedAttrList all;
  for (const Operator &op : operators) {
    NamedAttrList fields;
    for (const auto &[key, text] : {std::pair("symbol", op.symbol), {"sharding", op.sharding}})
      if (!text.empty())
        fields.set(key, builder.getStringAttr(text));
    all.set(op.name, builder.getDictionaryAttr(fields));
  }
  module->setAttr(kOperatorsAttribute, builder.getDictionaryAttr(all));
}

/// C that defines the table of runtime/cuda/external.c.
llvm::Expected<std::string> CustomOps::embedKernels(ArrayRef<Target> targets, unsigned jobs) const {
  std::vector<cuda::KernelSource> texts;
  for (const std::string &path : kernels) {
    auto file = readTextFile(path, kMostKernelMegabytes);
    if (!file)
      return makeError(Fault::BadInput,
                       "cannot read " + path + ": " + llvm::toString(file.takeError()));
    texts.push_back({path, *file});
  }
  std::string images, table;
  size_t count = 0;
  for (const Target target : targets) {
    auto cubins = cuda::compileKernels(texts, target, cuda::Binary::Cubin, jobs);
    // NVRTC's refusal of a generated kernel would be ingot's fault, but these are the user's.
    if (!cubins)
      return cubins.errorIsA<UserError>()
                 ? cubins.takeError()
                 : makeError(Fault::BadInput, llvm::toString(cubins.takeError()));
    for (const std::string &cubin : *cubins) {
      const auto bytes = llvm::map_range(cubin, [](char byte) { return llvm::itostr(byte); });
      images += formatv("static _Alignas(16) const char image{0}[] = {{{1}};\n", count,
                        llvm::join(bytes, ","));
      table += formatv("\"{0}\", image{1}, ", target.name(), count++);
    }
  }
  return images + "const char *const ingot_op_kernels[] = {" + table + "0};\n";
}

llvm::Expected<UserCode> CustomOps::build(ArrayRef<Target> targets, unsigned jobs) const {
  UserCode code{.flags = linkFlags, .files = kernels};
  for (const std::string &path : sources)
    if (Error error = addUserFile(code, path, compileFlags))
      return error;
  if (kernels.empty())
    return code;
  llvm::Expected<std::string> text = embedKernels(targets, jobs);
  if (!text)
    return text.takeError();
  if (Error error = addGeneratedC(code, *text))
    return error;
  return code;
}

} // namespace ingot
