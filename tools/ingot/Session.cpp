#include "Session.h"

#include "ingot/Link/Metadata.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr std::pair<DType, DLDataTypeCode> typeCodes[] = {
    {DType::Bool, kDLBool}, {DType::U8, kDLUInt},    {DType::I8, kDLInt},    {DType::I16, kDLInt},
    {DType::I32, kDLInt},   {DType::I64, kDLInt},    {DType::F16, kDLFloat}, {DType::F32, kDLFloat},
    {DType::F64, kDLFloat}, {DType::BF16, kDLBfloat}};

DLDataType toDLPack(DType dtype) {
  const auto *row = find_if(typeCodes, [&](auto &row) { return row.first == dtype; });
  return {uint8_t(row->second), uint8_t(8 * byteSize(dtype)), 1};
}

ArrayRef<int32_t> orderOf(const ingot_tensor_info &info) { return {info.order, size_t(info.ndim)}; }
ArrayRef<int64_t> shapeOf(const DLTensor &tensor) { return {tensor.shape, size_t(tensor.ndim)}; }

template <typename Range, typename Name>
std::string listNames(const Range &range, Name name) {
  return range.empty() ? "none" : join(map_range(range, name), ", ");
}

} // namespace

DType dtypeOf(const ingot_tensor_info &info) {
  return find_if(typeCodes,
                 [&](auto &row) {
                   return row.second == info.dtype.code &&
                          8 * byteSize(row.first) == info.dtype.bits;
                 })
      ->first;
}

void SessionOptions::declare(CLI::App &command) {
  command.add_option("library", library, "A library from `ingot compile`")->required();
  command
      .add_option("-i,--input", inputs,
                  "A .safetensors, .npz or .npy file, or NAME=FILE for one input; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--entry", entry, "The entry point (default: the only one, or forward)");
  command.add_option("--weights", weights,
                     "A .safetensors file of weights to use instead, by name");
  command.add_option("--threads", threads, "CPU threads (default: all that the process may use)")
      ->check(CLI::Range(1, 4096));
  command.add_option("--device", device, "The GPU's ordinal (default: 0)")
      ->check(CLI::Range(0, 4096));
  command.add_option("--seed", seed, "The seed of the model's random numbers (default: 0)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--offset", offset, "How many draws of that seed to skip (default: 0)")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--no-graphs", noGraphs, "Launch GPU kernels one by one, not as a CUDA graph");
}

Expected<std::unique_ptr<Session>> Session::open(const SessionOptions &options) {
  std::unique_ptr<Session> session;
  if (Error error = peek(options).moveInto(session))
    return error;
  if (Error error = session->chooseEntry(options.entry))
    return error;
  if (Error error = session->start(options))
    return error;
  return session;
}

Expected<std::unique_ptr<Session>> Session::peek(const SessionOptions &options) {
  std::unique_ptr<Session> session(new Session);
  if (Error error = session->loadLibrary(options.library))
    return error;
  return session;
}

Error Session::start(const SessionOptions &options) {
  device = {DLDeviceType(info().device_type), options.device};
  ingot_model_options modelOptions{sizeof modelOptions, nullptr, options.device,
                                   options.weights.empty() ? nullptr : options.weights.c_str()};
  if (Error error = check(api->model_load(&modelOptions, &model, &failure)))
    return error;
  if (int32_t ranks = 0; INGOT_API_HAS(api, model_rank))
    ingot_model_rank(model, &ownRank, &ranks, &device, nullptr);
  return observe(options, nullptr);
}

Error Session::observe(const SessionOptions &options, Observer next) {
  ingot_context_free(std::exchange(context, nullptr));
  observer = std::move(next);
  ingot_context_options contextOptions{sizeof contextOptions, options.threads,
                                       options.noGraphs ? uint32_t(INGOT_CONTEXT_NO_GRAPHS) : 0};
  if (observer) {
    contextOptions.observer = [](void *user, const ingot_kernel_event *event) {
      static_cast<Session *>(user)->observer(*event);
    };
    contextOptions.observer_user = this;
  }
  if (Error error = check(ingot_context_create(model, &contextOptions, &context, &failure)))
    return error;
  return seed(options);
}

Error Session::seed(const SessionOptions &options) {
  const ingot_status status = ingot_seed(context, options.seed, options.offset, nullptr, &failure);
  return check(status == INGOT_NOT_FOUND ? INGOT_OK : status);
}

Error Session::resetState(const SessionOptions &options) {
  if (Error error = check(ingot_state_reset(context, nullptr, nullptr, &failure)))
    return error;
  return seed(options);
}

Session::~Session() {
  ingot_context_free(context);
  for (void *data : allocations)
    ingot_device_free(model, data);
  ingot_model_free(model);
}

Error Session::loadLibrary(StringRef path) {
  // Loading a foreign library would run its code, and loading a truncated one would crash.
  if (Error error = readMetadata(path).takeError())
    return error;
  if (path.ends_with(".a"))
    return badInput(path + " is a static library, which only a linker can use; compile a .so too");
  // Given a bare name, dlopen would search the system's libraries.
  SmallString<128> absolute(path);
  if (std::error_code code = sys::fs::make_absolute(absolute))
    return badInput("cannot find " + path + ": " + code.message());
  void *handle = dlopen(absolute.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *symbol = handle ? dlsym(handle, INGOT_GET_API_SYMBOL) : nullptr;
  if (!symbol)
    return makeError(Fault::Environment, "cannot load " + path + ": " + dlerror());
  api = reinterpret_cast<ingot_get_api_fn>(symbol)();
  return Error::success();
}

Error Session::chooseEntry(StringRef name) {
  ArrayRef entries(info().entries, info().num_entries);
  StringRef wanted = !name.empty() ? name : entries.size() == 1 ? entries[0]->name : "forward";
  const auto *found = find_if(entries, [&](auto *entry) { return entry->name == wanted; });
  if (found == entries.end())
    return badInput("the library has no entry point '" + wanted + "'; --entry chooses from " +
                    listNames(entries, [](auto *entry) { return StringRef(entry->name); }));
  chosen = *found;
  return Error::success();
}

Expected<std::vector<HostTensor>> Session::readInputs(ArrayRef<std::string> sources) const {
  std::map<std::string, HostTensor> found;
  for (StringRef source : sources) {
    auto [name, path] = source.split('=');
    if (path.empty() || name.contains('/') || sys::fs::exists(source))
      std::tie(name, path) = std::pair(StringRef(), source);
    Expected<std::vector<HostTensor>> tensors = readTensors(path);
    if (!tensors)
      return tensors.takeError();
    if (!name.empty() && tensors->size() != 1)
      return badInput(path + " holds " + Twine(tensors->size()) + " tensors, so it cannot be '" +
                      name + "'");
    for (HostTensor &tensor : *tensors) {
      if (!name.empty())
        tensor.name = name;
      else if (tensor.name.empty())
        tensor.name = inputInfos().size() == 1 ? inputInfos()[0]->name : sys::path::stem(path);
      std::string key = tensor.name;
      if (!found.try_emplace(key, std::move(tensor)).second)
        return badInput("the input '" + key + "' is given twice");
    }
  }

  std::vector<HostTensor> ordered;
  std::vector<StringRef> missing;
  for (const ingot_tensor_info *input : inputInfos()) {
    if (auto match = found.find(input->name); match != found.end())
      ordered.push_back(std::move(match->second));
    else
      missing.push_back(input->name);
  }
  if (!missing.empty())
    return badInput("missing inputs: " + join(missing, ", ") + " (--input gave " +
                    listNames(found, [](auto &item) { return StringRef(item.first); }) + ")");
  return ordered;
}

DLTensor Session::describe(DType dtype, ArrayRef<int64_t> shape, const ingot_tensor_info &info) {
  Layout &layout = layouts.emplace_back(shape.vec(), std::vector<int64_t>(shape.size()));
  // The library refuses a wrong rank before it looks at strides.
  if (shape.size() == size_t(info.ndim)) {
    uint64_t stride = 1;
    for (int32_t axis : reverse(orderOf(info))) {
      layout.strides[axis] = int64_t(stride);
      stride *= std::max<int64_t>(shape[axis], 1);
    }
  }
  return {nullptr,
          device,
          int32_t(shape.size()),
          toDLPack(dtype),
          layout.shape.data(),
          layout.strides.data(),
          0};
}

Error Session::allocate(DLTensor &tensor, const ingot_tensor_info &info) {
  std::optional<int64_t> bytes = tensorBytes(dtypeOf(info), shapeOf(tensor));
  if (!bytes)
    return badInput("'" + Twine(info.name) + "' would have more bytes than fit in 63 bits");
  if (Error error =
          check(ingot_device_allocate(model, std::max<int64_t>(*bytes, 1), &tensor.data, &failure)))
    return error;
  allocations.push_back(tensor.data);
  return Error::success();
}

Error Session::bind(std::vector<HostTensor> tensors) {
  for (void *data : std::exchange(allocations, {}))
    ingot_device_free(model, data);
  inputs.clear();
  outputs.clear();
  layouts.clear();

  ArrayRef outputInfos(chosen->outputs, chosen->num_outputs);
  for (auto [tensor, info] : zip_equal(tensors, inputInfos()))
    inputs.push_back(describe(tensor.dtype, tensor.shape, *info));
  for (const ingot_tensor_info *info : outputInfos)
    outputs.push_back(describe(dtypeOf(*info), {info->shape, size_t(info->ndim)}, *info));
  if (Error error = check(ingot_output_shapes(model, chosen->name, inputs.data(), inputs.size(),
                                              outputs.data(), outputs.size(), &failure)))
    return error;

  for (auto [tensor, input, info] : zip_equal(tensors, inputs, inputInfos())) {
    if (Error error = allocate(input, *info))
      return error;
    std::vector<char> bytes = permuteAxes(std::move(tensor), orderOf(*info)).bytes;
    if (bytes.empty())
      continue;
    if (Error error = check(ingot_device_copy(model, input.data, bytes.data(), bytes.size(),
                                              INGOT_COPY_TO_DEVICE, &failure)))
      return error;
  }
  // The context lends the memory of an output whose size depends on data.
  for (auto [output, info] : zip_equal(outputs, outputInfos))
    if (!(info->flags & INGOT_TENSOR_SIZED_BY_DATA))
      if (Error error = allocate(output, *info))
        return error;
  return Error::success();
}

Error Session::queue(int64_t calls) {
  for (int64_t call = 0; call < calls; ++call) {
    // What the context lent for the last call is no memory of ours to offer for the next.
    for (auto [index, output] : enumerate(outputs))
      if (chosen->outputs[index]->flags & INGOT_TENSOR_SIZED_BY_DATA)
        output.data = nullptr;
    if (Error error = check(ingot_run(context, chosen->name, inputs.data(), inputs.size(),
                                      outputs.data(), outputs.size(), nullptr, &failure)))
      return error;
  }
  return Error::success();
}

Error Session::run(int64_t calls) {
  if (Error error = queue(calls))
    return error;
  return check(ingot_synchronize(context, &failure));
}

Expected<HostTensor> Session::download(const DLTensor &tensor, const ingot_tensor_info &info) {
  HostTensor stored{info.name, dtypeOf(info)};
  SmallVector<int32_t> positions(info.ndim);
  for (auto [position, axis] : enumerate(orderOf(info))) {
    stored.shape.push_back(tensor.shape[axis]);
    positions[axis] = int32_t(position);
  }
  stored.bytes.resize(*tensorBytes(stored.dtype, stored.shape));
  if (!stored.bytes.empty())
    if (Error error = check(ingot_device_copy(model, stored.bytes.data(), tensor.data,
                                              stored.bytes.size(), INGOT_COPY_TO_HOST, &failure)))
      return error;
  return permuteAxes(std::move(stored), positions);
}

Expected<std::vector<HostTensor>> Session::readOutputs() {
  std::vector<HostTensor> tensors;
  for (auto [index, output] : enumerate(outputs))
    if (Error error = download(output, *chosen->outputs[index]).moveInto(tensors.emplace_back()))
      return error;
  return tensors;
}

Expected<std::vector<HostTensor>> Session::readMutations() {
  std::vector<HostTensor> tensors;
  for (auto [input, info] : zip_equal(inputs, inputInfos()))
    if (info->flags & INGOT_TENSOR_WRITTEN)
      if (Error error = download(input, *info).moveInto(tensors.emplace_back()))
        return error;

  for (const ingot_tensor_info *state : ArrayRef(info().states, info().num_states)) {
    DLTensor copy = describe(dtypeOf(*state), {state->shape, size_t(state->ndim)}, *state);
    if (Error error = allocate(copy, *state))
      return error;
    if (Error error = check(ingot_state_read(context, state->name, &copy, nullptr, &failure)))
      return error;
    if (Error error = download(copy, *state).moveInto(tensors.emplace_back()))
      return error;
    tensors.back().name.insert(0, "state.");
  }
  return tensors;
}

Error Session::check(ingot_status status) const {
  if (status == INGOT_OK)
    return Error::success();
  bool callersFault =
      status == INGOT_INVALID_ARGUMENT || status == INGOT_NOT_FOUND || status == INGOT_FAULT;
  return makeError(callersFault ? Fault::BadInput : Fault::Environment, failure.message);
}

} // namespace ingot::cli
