// Takes the values of an archive's weights from safetensors files, which are mapped and not read.

#include "Errors.h"
#include "Foreign.h"
#include "Origins.h"
#include "Program.h"
#include "ingot/Support/InputFile.h"
#include "ingot/TensorFile/Safetensors.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot::archive {
namespace {

struct Offered : SafetensorsView::Tensor {
  StringRef path;
};

/// "F32" for "float32".
std::string safetensorsName(StringRef dtype) {
  static constexpr std::pair<StringRef, StringRef> stems[] = {
      {"float", "F"}, {"bfloat", "BF"}, {"int", "I"}, {"uint", "U"}, {"complex", "C"}};
  dtype.consume_back("fn");
  for (auto [stem, letters] : stems)
    if (dtype.consume_front(stem))
      return letters.str() + dtype.upper();
  return dtype.upper();
}

std::string spell(StringRef dtype, ArrayRef<int64_t> sizes) {
  return dtype.str() + "[" + join(map_range(sizes, itostr), ", ") + "]";
}

Error readOffers(const MemoryBuffer &file, StringMap<Offered> &offers) {
  StringRef path = file.getBufferIdentifier();
  if (isGitLfsPointer(file.getBuffer()))
    return badInput(path + " is not a safetensors file but a Git LFS pointer. Run `git lfs pull`");
  Expected<SafetensorsView> view = viewSafetensors(file.getBuffer());
  if (!view)
    return badInput(path + ": " + toString(view.takeError()));
  for (const SafetensorsView::Tensor &tensor : view->tensors)
    if (auto [known, isNew] = offers.try_emplace(tensor.name, Offered{tensor, path}); !isNew)
      return badInput("'" + tensor.name + "' is in both " + known->second.path + " and " + path);
  // `safetensors.torch.save_model` keeps one of several tied names, and lists the others here.
  for (const auto &[dropped, kept] : view->metadata)
    if (offers.contains(kept))
      offers.try_emplace(dropped, offers.lookup(kept));
  return Error::success();
}

/// Export gives tied parameters a placeholder each, and uses only one. On the meta device nothing
/// else shows the tie, but the module of the unused one has a node that reads the other.
StringMap<StringRef> findTies(const Program &program) {
  StringMap<const Lifted *> byNode;
  for (const Lifted &input : program.lifted)
    byNode[input.node] = &input;
  StringMap<StringSet<>> readers;
  for (Json node : program.graph["nodes"].elements()) {
    for (Json input : node["inputs"].elements()) {
      SmallVector<StringRef> names = {valueName(input["arg"])};
      for (Json element : input["arg"]["as_tensors"].elements())
        names.push_back(element["name"].string());
      for (StringRef name : names)
        if (byNode.contains(name))
          readers[name].insert(readOrigin(node).module);
    }
  }

  StringMap<StringRef> ties;
  for (const Lifted &unused : program.lifted) {
    if (unused.kind != "parameter" || readers.contains(unused.node))
      continue;
    auto [module, attribute] = unused.name.rsplit('.');
    for (const Lifted &used : program.lifted)
      if (auto found = readers.find(used.node); found != readers.end() &&
                                                found->second.contains(module) &&
                                                used.name.rsplit('.').second == attribute)
        ties[used.name] = unused.name;
  }
  return ties;
}

} // namespace

Expected<std::vector<std::string>> listWeightFiles(ArrayRef<std::string> paths) {
  std::vector<std::string> files;
  for (const std::string &path : paths) {
    if (!sys::fs::is_directory(path)) {
      files.push_back(path);
      continue;
    }
    const size_t before = files.size();
    std::error_code code;
    for (sys::fs::directory_iterator item(path, code), end; !code && item != end;
         item.increment(code))
      if (sys::path::extension(item->path()) == ".safetensors" && !isLitter(item->path()))
        files.push_back(item->path());
    if (code || files.size() == before)
      return badInput(path + (code ? ": " + code.message() : " holds no .safetensors file"));
    std::sort(files.begin() + static_cast<ptrdiff_t>(before), files.end());
  }
  return files;
}

Error Archive::supplyWeights(ArrayRef<std::string> files) {
  if (files.empty())
    return Error::success();
  StringMap<Offered> offers;
  for (const std::string &file : files) {
    auto mapping = mapInput(file);
    if (!mapping)
      return badInput("cannot read " + file + ": " + mapping.getError().message());
    if (Error error = readOffers(*contents->mappings.emplace_back(std::move(*mapping)), offers))
      return error;
  }
  Expected<std::unique_ptr<Program>> program = Program::read(*this);
  if (!program)
    return program.takeError();

  const StringMap<StringRef> ties = findTies(**program);
  const StringMap<StoredTensor> before = contents->tensors;
  StringMap<SmallVector<StringRef, 1>> namesByFile;
  for (const auto &[name, tensor] : before)
    namesByFile[tensor.file].push_back(name);
  for (const Lifted &input : (*program)->lifted) {
    auto offer = offers.find(offers.contains(input.name) ? input.name : ties.lookup(input.name));
    const StoredTensor old = before.lookup(input.name);
    if (offer == offers.end() || old.file.empty())
      continue;
    const Offered &found = offer->second;
    const std::string dtype = safetensorsName(old.type.name);
    if (found.dtype != dtype || !equal(found.shape, old.sizes))
      return badInput("'" + found.name + "' is " + spell(found.dtype, found.shape) + " in " +
                      found.path + ", but was exported as " + spell(dtype, old.sizes));
    const StoredTensor replacement = old.movedTo("supplied/" + found.name);
    if (std::ssize(found.bytes) != replacement.extent() * old.type.bytes)
      return badInput(found.path + " is truncated or damaged at '" + found.name + "'");
    contents->supplied[replacement.file] = found.bytes;

    for (StringRef name : namesByFile[old.file]) {
      if (const StoredTensor &other = before.at(name);
          !other.hasLayoutOf(old) || other.type.name != old.type.name)
        return unsupported("'" + input.name + "' cannot be taken from " + found.path +
                           ", because it shares its storage with a part of '" + name + "'");
      contents->tensors[name] = replacement;
    }
  }
  if (contents->supplied.empty())
    return badInput("no tensor in " + join(files, ", ") + " has the name of a weight of " + path +
                    "; `ingot inspect` lists those");
  return Error::success();
}

} // namespace ingot::archive
