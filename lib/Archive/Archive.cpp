// Finds the graph and the weights in each of the layouts that PyTorch has used.

#include "Contents.h"
#include "Errors.h"
#include "Foreign.h"
#include "Pickle.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace ingot::archive {

ElementType ElementType::fromCode(Json code) {
  static const std::pair<int64_t, ElementType> types[] = {{1, {"uint8", 1, DType::U8}},
                                                          {2, {"int8", 1, DType::I8}},
                                                          {3, {"int16", 2, DType::I16}},
                                                          {4, {"int32", 4, DType::I32}},
                                                          {5, {"int64", 8, DType::I64}},
                                                          {6, {"float16", 2, DType::F16}},
                                                          {7, {"float32", 4, DType::F32}},
                                                          {8, {"float64", 8, DType::F64}},
                                                          {9, {"complex32", 4}},
                                                          {10, {"complex64", 8}},
                                                          {11, {"complex128", 16}},
                                                          {12, {"bool", 1, DType::Bool}},
                                                          {13, {"bfloat16", 2, DType::BF16}},
                                                          {28, {"uint16", 2}},
                                                          {29, {"float8_e4m3fn", 1, DType::U8}},
                                                          {30, {"float8_e5m2", 1}},
                                                          {31, {"float8_e4m3fnuz", 1}},
                                                          {32, {"float8_e5m2fnuz", 1}},
                                                          {33, {"float8_e8m0fnu", 1}},
                                                          {34, {"uint32", 4}},
                                                          {35, {"uint64", 8}}};
  for (const auto &[number, type] : types)
    if (code.integer() == number)
      return type;
  return {"unknown", 1};
}

StoredTensor StoredTensor::contiguous(std::string file, ArrayRef<int64_t> sizes) {
  StoredTensor tensor{std::move(file), false, to_vector(sizes), to_vector(sizes)};
  uint64_t stride = 1;
  for (auto [size, step] : reverse(zip(sizes, tensor.strides))) {
    step = static_cast<int64_t>(std::min<uint64_t>(stride, uint64_t{1} << 58));
    stride = SaturatingMultiply<uint64_t>(stride, size);
  }
  return tensor;
}

int64_t StoredTensor::extent() const {
  if (isEmpty())
    return 0;
  uint64_t last = offset;
  for (auto [size, stride] : zip(sizes, strides))
    last = SaturatingMultiplyAdd<uint64_t>(size - 1, stride, last);
  // Leaves room to multiply by the size of an element.
  return static_cast<int64_t>(std::min<uint64_t>(last, uint64_t{1} << 58)) + 1;
}

namespace {

constexpr StringLiteral kLegacyGraph = "serialized_exported_program.json";
constexpr int64_t kSchemaMajor = 8;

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
  Expected<StringRef> bytesOf(const Twine &file) {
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
  if (std::optional<JsonDocument> document = JsonDocument::parse(*text))
    return *document;
  return damaged(file + " is not valid JSON");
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
  auto integer = [](Json size) { return size["as_int"].integer().value_or(-1); };
  for (auto [name, entry] : config->root()["config"].members()) {
    Json meta = entry["tensor_meta"];
    if (!meta) // A script object, which the graph's signature names as such.
      continue;
    StoredTensor tensor;
    tensor.file = (folder + entry["path_name"].string()).str();
    tensor.pickled = entry["use_pickle"].boolean().value_or(false);
    tensor.sizes = map_to_vector(meta["sizes"].elements(), integer);
    tensor.strides = map_to_vector(meta["strides"].elements(), integer);
    tensor.offset = integer(meta["storage_offset"]);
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
  for (const PickledTensor &tensor : *tensors) {
    std::string storage = tensor.storage.empty() ? "" : folder + "data/" + tensor.storage;
    if (Error error =
            add(tensor.name, {storage, false, tensor.sizes, tensor.strides, tensor.offset}))
      return error;
  }
  return Error::success();
}

Error Reader::add(StringRef name, StoredTensor tensor) {
  auto isNegative = [](int64_t value) { return value < 0; };
  if (tensor.sizes.size() != tensor.strides.size() || any_of(tensor.sizes, isNegative) ||
      any_of(tensor.strides, isNegative) || tensor.offset < 0)
    return damaged("the sizes and strides of '" + name + "' make no sense");
  if (!tensor.file.empty() && !has(tensor.file))
    return damaged(tensor.file + ", which holds '" + name + "', is missing");
  // Meta and fake tensors are saved as empty files, which unrelated ones may share.
  if (tensor.isEmpty())
    tensor.file.clear();
  else if (contents.sizeOf(tensor.file) == 0)
    tensor = StoredTensor::contiguous((StoredTensor::kAbsent + name).str(), tensor.sizes);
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
