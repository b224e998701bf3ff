// Finds the graph and the weights in each of the layouts that PyTorch has used.

#include "Contents.h"
#include "Errors.h"
#include "Foreign.h"
#include "Limits.h"
#include "Pickle.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace ingot::archive {

namespace {

constexpr StringLiteral kLegacyGraph = "serialized_exported_program.json";
constexpr int64_t kSchemaMajor = 8;

StoredTensor readTensorMeta(Json meta) {
  auto integer = [](Json size) { return size["as_int"].integer().value_or(-1); };
  return {"", ElementType::fromCode(meta["dtype"]),
          map_to_vector(meta["sizes"].elements(), integer),
          map_to_vector(meta["strides"].elements(), integer), integer(meta["storage_offset"])};
}

/// After this, no arithmetic on the tensor's layout can overflow.
Error checkLayout(StringRef name, const StoredTensor &tensor) {
  if (tensor.sizes.size() > kMaxRank)
    return pastLimit("'" + name + "' has more than " + Twine(kMaxRank) + " axes");
  auto isNegative = [](int64_t value) { return value < 0; };
  if (tensor.sizes.size() != tensor.strides.size() || any_of(tensor.sizes, isNegative) ||
      any_of(tensor.strides, isNegative) || tensor.offset < 0)
    return damaged("the sizes and strides of '" + name + "' make no sense");
  uint64_t elements = 1, reach = std::max(tensor.offset, tensor.extent());
  for (auto [size, stride] : zip(tensor.sizes, tensor.strides)) {
    elements = SaturatingMultiply<uint64_t>(elements, std::max<int64_t>(size, 1));
    reach = std::max<uint64_t>(reach, stride);
  }
  if (std::max(elements, reach) > kMaxElements)
    return pastLimit("'" + name + "' spans more than 2^" + Twine(Log2_64(kMaxElements)) +
                     " elements");
  return Error::success();
}

class Reader {
public:
  explicit Reader(Archive::Contents &contents) : contents(contents) {}

  Error read(StringRef path) {
    if (Error error = Container::open(path).moveInto(contents.container))
      return error;
    if (Error error = findGraph())
      return error;
    if (Error error = readJson(graphFile).moveInto(contents.program))
      return error;
    if (Error error = checkVersion())
      return error;
    for (StringRef kind : {"weights", "constants"})
      if (Error error = readTensors(kind))
        return error;
    return Error::success();
  }

private:
  Error findGraph();
  Error checkVersion();
  Error readTensors(StringRef kind);
  Error readConfig(StringRef folder, StringRef file);
  Error readPickle(StringRef file);
  Error add(StringRef name, StoredTensor tensor);
  Expected<JsonDocument> readJson(StringRef file);

  bool has(StringRef file) { return contents.container->contains(contents.root + file.str()); }
  /// Of a file that is to be parsed.
  Expected<StringRef> bytesOf(StringRef file) {
    if (contents.sizeOf(file) > kMaxDocumentBytes)
      return pastLimit(file + " is larger than " + Twine(kMaxDocumentBytes >> 20) + " MiB");
    return contents.container->read(contents.root + file.str());
  }

  Archive::Contents &contents;
  std::string graphFile;
  /// The graph's name, which is empty in the layout of torch 2.6 and 2.7.
  std::string model;
};

Error Reader::findGraph() {
  std::vector<StringRef> names = contents.container->names();
  SmallVector<std::string> found;
  for (StringRef name : names) {
    StringRef file = name.substr(name.rfind('/') + 1), folder = name.drop_back(file.size());
    if (file == kLegacyGraph) {
      contents.root = folder.str();
      graphFile = file.str();
      found.push_back(name.str());
    } else if (file.consume_back(".json") && folder.consume_back("models/") &&
               contents.container->contains((folder + "archive_format").str())) {
      contents.root = folder.str();
      model = file.str();
      graphFile = "models/" + model + ".json";
      found.push_back(name.str());
    }
  }
  if (found.empty())
    return badInput(describeForeignContents(names));
  if (found.size() > 1)
    return unsupported("holds several exported programs (" + join(found, ", ") +
                       "). Save each to an archive of its own, and compile them as NAME=FILE");
  return Error::success();
}

Error Reader::checkVersion() {
  Json program = contents.program.root();
  std::optional<int64_t> major = program["schema_version"]["major"].integer();
  if (!major || !program["graph_module"]["graph"]["nodes"].isArray())
    return damaged(graphFile + " is not an exported program");
  if (*major != kSchemaMajor)
    return unsupported("has schema version " + Twine(*major) + ", and only version " +
                       Twine(kSchemaMajor) + " (torch 2.6 and later) can be read");
  if (!has("byteorder"))
    return Error::success();
  Expected<StringRef> order = bytesOf("byteorder");
  if (!order)
    return order.takeError();
  return *order == "big" ? unsupported("was saved on a big-endian machine") : Error::success();
}

Expected<JsonDocument> Reader::readJson(StringRef file) {
  Expected<StringRef> text = bytesOf(file);
  if (!text)
    return text.takeError();
  return JsonDocument::parse(*text, file);
}

/// A missing list is no error until the graph asks for a tensor that it should have had.
Error Reader::readTensors(StringRef kind) {
  std::string folder = ("data/" + kind + "/").str();
  std::string config = folder + model + "_" + kind.str() + "_config.json";
  if (has(config))
    return readConfig(folder, config);
  std::string pickle = folder + model + ".pt";
  if (model.empty())
    pickle = kind == "weights" ? "serialized_state_dict.pt" : "serialized_constants.pt";
  return contents.sizeOf(pickle) > 0 ? readPickle(pickle) : Error::success();
}

Error Reader::readConfig(StringRef folder, StringRef file) {
  Expected<JsonDocument> config = readJson(file);
  if (!config)
    return config.takeError();
  for (auto [name, entry] : config->root()["config"].members()) {
    Json meta = entry["tensor_meta"];
    if (!meta) // A script object, which the graph's signature names as such.
      continue;
    StoredTensor tensor = readTensorMeta(meta);
    tensor.file = (folder + entry["path_name"].string()).str();
    tensor.pickled = entry["use_pickle"].boolean().value_or(false);
    if (Error error = add(name, std::move(tensor)))
      return error;
  }
  return Error::success();
}

Error Reader::readPickle(StringRef file) {
  if (Error error = contents.container->mount(contents.root + file.str()))
    return error;
  std::string folder;
  for (StringRef name : contents.container->names())
    if (name.consume_front(contents.root) && name.starts_with((file + "/").str()) &&
        name.consume_back("data.pkl"))
      folder = name.str();
  if (folder.empty())
    return damaged(file + " holds no data.pkl");
  Expected<StringRef> pickle = bytesOf(folder + "data.pkl");
  if (!pickle)
    return pickle.takeError();
  Expected<std::vector<PickledTensor>> tensors = readPickledTensors(*pickle);
  if (!tensors)
    return tensors.takeError();
  for (const PickledTensor &pickled : *tensors) {
    StoredTensor tensor{"", ElementType::fromName(pickled.dtype), pickled.sizes, pickled.strides,
                        pickled.offset};
    if (!pickled.storage.empty())
      tensor.file = (folder + "data/" + pickled.storage).str();
    if (!pickled.fakeMeta.empty()) {
      Expected<JsonDocument> meta = JsonDocument::parse(pickled.fakeMeta, "a fake tensor's type");
      if (!meta)
        return meta.takeError();
      tensor = readTensorMeta(meta->root());
    }
    if (Error error = add(pickled.name, std::move(tensor)))
      return error;
  }
  return Error::success();
}

Error Reader::add(StringRef name, StoredTensor tensor) {
  if (name.size() > kMaxNameBytes)
    return pastLimit("the name of a weight is longer than " + Twine(kMaxNameBytes) + " bytes");
  if (contents.tensors.size() == kMaxFiles)
    return pastLimit("it has more than " + Twine(kMaxFiles) + " weights");
  if (Error error = checkLayout(name, tensor))
    return error;
  if (!tensor.file.empty() && !has(tensor.file))
    return damaged(tensor.file + ", which holds '" + name + "', is missing");
  const uint64_t needed = tensor.extent() * tensor.type.bytes, held = contents.sizeOf(tensor.file);
  if (tensor.isEmpty()) {
    tensor.file.clear();
  } else if (held == 0) {
    // Meta and fake tensors are saved as empty files, which unrelated ones may share.
    tensor = tensor.movedTo((StoredTensor::kAbsent + name).str());
  } else if (held < needed && !tensor.pickled) {
    // Reading the file may show why it is short.
    if (held <= kMaxDocumentBytes)
      if (Error error = bytesOf(tensor.file).takeError())
        return error;
    return damaged("'" + name + "' needs " + Twine(needed) + " bytes, and " + tensor.file +
                   " has " + Twine(held));
  }
  contents.tensors[name] = std::move(tensor);
  return Error::success();
}

} // namespace

Archive::Archive(StringRef path) : path(path), contents(std::make_unique<Contents>()) {}
Archive::~Archive() = default;

Expected<std::unique_ptr<Archive>> Archive::open(StringRef path) {
  std::unique_ptr<Archive> archive(new Archive(path));
  if (Error error = Reader(*archive->contents).read(path))
    return archive->blame(std::move(error));
  return archive;
}

bool Archive::hasBytes(StringRef file) const {
  return contents->supplied.contains(file) || !file.starts_with(StoredTensor::kAbsent);
}

Expected<StringRef> Archive::getBytes(StringRef file) const {
  if (contents->supplied.contains(file))
    return contents->supplied.lookup(file);
  if (file.consume_front(StoredTensor::kAbsent))
    return blame(badInput(
        "has no values for '" + file + "', " +
        (contents->supplied.empty()
             ? "as when a model is exported on the meta device or with fake tensors\n"
               "  note: --weights-from FILE.safetensors supplies them"
             : "and neither has any file of --weights-from\n"
               "  note: a checkpoint leaves out buffers that are not persistent; save those in "
               "another file, and give both")));
  Expected<StringRef> bytes = contents->container->read(contents->root + file.str());
  if (!bytes)
    return blame(bytes.takeError());
  return bytes;
}

Error Archive::blame(Error error) const {
  return handleErrors(std::move(error), [&](const UserError &cause) {
    return makeError(cause.fault, path + " " + cause.text);
  });
}

} // namespace ingot::archive
