// The mock's modules, descriptors and launches.

#include "State.h"

#include <cstring>
#include <elf.h>
#include <sstream>
#include <utility>

using namespace mock;

namespace {

struct Module : Object {
  std::map<std::string, Function> functions;
  std::optional<Function> anyFunction; ///< Of a test's stand-in for a cubin
};

template <typename T>
T read(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// A `.nv.info.NAME` section is a list of records: a format, an attribute and two more bytes, which
/// in format 4 count the bytes that follow.
void readAttributes(const char *record, const char *end, Function &function) {
  enum { kSized = 4, kMaxThreads = 0x05, kParameter = 0x17 };
  while (record < end) {
    const char *value = record + 4;
    if (record[1] == kParameter) {
      const size_t ordinal = read<uint16_t>(value + 4);
      function.parameterSizes.resize(std::max(function.parameterSizes.size(), ordinal + 1));
      function.parameterSizes[ordinal] = read<uint32_t>(value + 8) >> 18;
    } else if (record[1] == kMaxThreads) {
      function.maxThreads = read<uint32_t>(value);
    }
    record = value + (record[0] == kSized ? read<uint16_t>(record + 2) : 0);
  }
}

int archOf(const char *image) {
  return static_cast<int>(read<Elf64_Ehdr>(image).e_flags >> 8 & 0xff);
}

void readCubin(const char *image, Module &module) {
  const auto header = read<Elf64_Ehdr>(image);
  auto section = [&](size_t index) {
    return read<Elf64_Shdr>(image + header.e_shoff + (index * sizeof(Elf64_Shdr)));
  };
  const char *names = image + section(header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const std::string name = names + section(i).sh_name;
    const char *begin = image + section(i).sh_offset;
    if (const std::string prefix = ".nv.info."; name.starts_with(prefix))
      readAttributes(begin, begin + section(i).sh_size,
                     module.functions[name.substr(prefix.size())]);
    // From sm_90 on, the section also counts the kilobyte that the system reserves.
    const size_t reserved = archOf(image) >= 90 ? 1024 : 0;
    if (const std::string prefix = ".nv.shared."; name.starts_with(prefix))
      module.functions[name.substr(prefix.size())].staticSharedBytes =
          std::max<size_t>(section(i).sh_size, reserved) - reserved;
  }
}

/// What the mock keeps in a CUtensorMap.
struct Descriptor {
  static constexpr uint64_t kMagic = 0x70616d2d6b636f6d;

  uint64_t magic;
  const void *address;
  uint64_t span; ///< Bytes from the first element to the end of the last
  uint64_t rank;
  std::array<uint64_t, 5> sizes, strides;
};
static_assert(sizeof(Descriptor) <= sizeof(CUtensorMap));

size_t elementBytes(int type) {
  constexpr std::array<size_t, 12> sizes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4};
  return type >= 0 && std::cmp_less(type, sizes.size()) ? sizes[type] : 0;
}

CUresult traceDescriptor(const Descriptor &map, const std::string &kernel, const Stream &stream,
                         std::ostream &line) {
  if (map.magic == 0) {
    line << "map[]";
    return CUDA_SUCCESS;
  }
  RULE(map.magic == Descriptor::kMagic, kernel + " takes a descriptor, but got something else");
  RULE(contentsOf(map.address, map.span), "a descriptor of " + kernel + " leaves its allocation");
  TRY(useMemory(stream, map.address));
  line << "map[" << map.address;
  for (size_t axis = 0; axis < map.rank; ++axis)
    line << " " << map.sizes[axis] << ":" << map.strides[axis];
  line << "]";
  return CUDA_SUCCESS;
}

CUresult traceWord(const void *word, const std::string &kernel, const Stream &stream,
                   std::ostream &line) {
  const auto value = reinterpret_cast<uintptr_t>(word);
  const auto host = state().allocations.find(static_cast<const char *>(word));
  RULE(value != Descriptor::kMagic, kernel + " got a descriptor where it takes 8 bytes");
  if (looksLikeDeviceAddress(value)) {
    RULE(contentsOf(word, 0), kernel + " got an address outside every live allocation");
    TRY(useMemory(stream, word));
    line << word;
  } else if (host != state().allocations.end() && host->second.mapped) {
    TRY(useMemory(stream, word));
    if (const int fault = std::exchange(state().settings.fault, 0))
      std::memcpy(host->second.contents, &fault, sizeof fault);
    line << "fault";
  } else {
    RULE(value >> 44 == 0, kernel + " got a host address, or a size that is negative or wild");
    line << value;
  }
  return CUDA_SUCCESS;
}

} // namespace

namespace mock {

CUresult readLaunch(const CUDA_KERNEL_NODE_PARAMS &launch, Work &work) {
  RULE(state().functions.contains(launch.func), "that is no live function");
  const Function &function = *state().functions.at(launch.func);
  work.function = launch.func;
  work.grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  work.block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  work.sharedBytes = launch.sharedMemBytes;
  RULE(work.grid[0] - 1 < INT32_MAX && work.grid[1] - 1 < 65535 && work.grid[2] - 1 < 65535,
       function.name + " has an empty or oversized grid");
  RULE((work.block[0] * work.block[1] * work.block[2]) - 1 < function.maxThreads,
       function.name + " has no threads, or more than its launch bounds");
  RULE(work.sharedBytes <=
           function.maxDynamicSharedBytes.value_or((48 << 10) - function.staticSharedBytes),
       function.name + " asks for more shared memory than its attribute allows");
  RULE(launch.kernelParams && !launch.extra, "the mock takes kernelParams only");

  // The real driver cannot count parameters, but ingot's runtime ends them with a null.
  work.parameters.clear();
  void **next = launch.kernelParams;
  for (const size_t size : function.parameterSizes) {
    const auto *bytes = static_cast<const char *>(*next++);
    RULE(bytes, function.name + " got too few parameters");
    RULE(size <= 8 || size == sizeof(CUtensorMap),
         function.name + " has a parameter that is no pointer, number or descriptor");
    work.parameters.emplace_back(bytes, bytes + size);
  }
  RULE(!*next, function.name + " got too many parameters");
  return CUDA_SUCCESS;
}

CUresult runKernel(const Work &work, const Stream &stream) {
  RULE(state().functions.contains(work.function), "a kernel's module was unloaded");
  Function &function = *state().functions.at(work.function);
  const std::string &name = function.name;
  RULE(function.device == stream.device, name + " is launched on another device's stream");
  noteUse(stream, function.uses);
  RULE(work.cluster - 1 < 8 && work.grid[0] % work.cluster == 0,
       "the grid of " + name + " is not whole clusters of at most 8");
  RULE(state().settings.major >= 9 || (work.cluster == 1 && !work.overlaps),
       "clusters and overlap need sm_90");

  std::ostringstream line;
  line << name << " grid=" << work.grid[0] << "," << work.grid[1] << "," << work.grid[2]
       << " threads=" << work.block[0] << " shared=" << work.sharedBytes
       << " cluster=" << work.cluster << " overlaps=" << work.overlaps;
  for (const std::vector<char> &bytes : work.parameters) {
    line << " ";
    if (bytes.size() < 8)
      line << "number";
    else if (bytes.size() == 8)
      TRY(traceWord(read<void *>(bytes.data()), name, stream, line));
    else
      TRY(traceDescriptor(read<Descriptor>(bytes.data()), name, stream, line));
  }
  trace(line.str());
  state().microseconds += work.grid[0] * work.block[0] / 32.0;
  return CUDA_SUCCESS;
}

} // namespace mock

CUresult cuModuleLoadData(CUmodule *handle, const void *data) {
  ENTER();
  const auto *image = static_cast<const char *>(data);
  if (state().settings.version < MockSettings().version)
    return CUDA_ERROR_INVALID_IMAGE;
  if (std::strncmp(image, "mock", 4) == 0) {
    Function &function = make<Module>(handle).anyFunction.emplace();
    std::istringstream sizes(image + 4);
    for (size_t size = 0; sizes >> size;)
      function.parameterSizes.push_back(size);
    return CUDA_SUCCESS;
  }
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0 || read<Elf64_Ehdr>(image).e_machine != EM_CUDA)
    return CUDA_ERROR_INVALID_IMAGE;
  if (archOf(image) / 10 != state().settings.major || archOf(image) % 10 > state().settings.minor)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  readCubin(image, make<Module>(handle));
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
  ENTER_RELIABLY();
  auto *module = find<Module>(handle);
  RULE(module && module->device == currentDevice(), "that is no module of the current context");
  for (auto &[name, function] : module->functions)
    RULE(isFinished(function.uses), name + " may still be running");
  for (auto &[name, function] : module->functions)
    state().functions.erase(reinterpret_cast<CUfunction>(&function));
  state().objects.erase(handle);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule moduleHandle, const char *name) {
  ENTER();
  auto *module = find<Module>(moduleHandle);
  RULE(module, "that is no live module");
  if (module->anyFunction)
    module->functions.emplace(name, *module->anyFunction);
  if (!module->functions.contains(name))
    return CUDA_ERROR_NOT_FOUND;
  Function &function = module->functions.at(name);
  function.name = name;
  function.device = module->device;
  *handle = reinterpret_cast<CUfunction>(&function);
  state().functions[*handle] = &function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction handle) {
  ENTER();
  RULE(state().functions.contains(handle), "that is no live function");
  RULE(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "the mock does not know this attribute");
  *value = static_cast<int>(state().functions.at(handle)->staticSharedBytes);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, int attribute, int value) {
  ENTER();
  RULE(state().functions.contains(handle), "that is no live function");
  RULE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
       "the mock does not know this attribute");
  Function &function = *state().functions.at(handle);
  RULE(value >= 0 && value + function.staticSharedBytes <= maxSharedBytes(),
       function.name + " needs more shared memory than a block can have");
  function.maxDynamicSharedBytes = value;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, int type, uint32_t rank, CUdeviceptr address,
                                const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                                const uint32_t *elementStrides, int interleave, int swizzle,
                                int promotion, int fill) {
  ENTER();
  const size_t element = elementBytes(type);
  RULE(state().settings.major >= 9, "TMA needs sm_90");
  RULE(reinterpret_cast<uintptr_t>(map) % 64 == 0, "the descriptor must be 64-byte aligned");
  RULE(reinterpret_cast<uintptr_t>(address) % 16 == 0, "the data must be 16-byte aligned");
  RULE(element > 0 && rank >= 1 && rank <= 5, "the type or the rank is invalid");
  RULE(interleave == 0 && fill == 0 && promotion >= 0 && promotion <= 3 && swizzle >= 0 &&
           swizzle <= CU_TENSOR_MAP_SWIZZLE_128B,
       "the mock does not know this mode");
  RULE(box[0] * element % 16 == 0, "a box's row must be a multiple of 16 bytes");
  RULE(swizzle == 0 || box[0] * element <= 16U << swizzle, "a box's row must fit the swizzle");

  Descriptor descriptor{Descriptor::kMagic, address, element, rank, {}, {}};
  for (uint32_t axis = 0; axis < rank; ++axis) {
    const uint64_t stride = axis == 0 ? element : strides[axis - 1];
    RULE(sizes[axis] >= 1 && sizes[axis] <= uint64_t{1} << 32, "sizes must be 1 to 2^32");
    RULE(box[axis] >= 1 && box[axis] <= 256, "box sizes must be 1 to 256");
    RULE(elementStrides[axis] >= 1 && elementStrides[axis] <= 8, "element strides must be 1 to 8");
    RULE(axis == 0 || (stride % 16 == 0 && stride < uint64_t{1} << 40),
         "strides must be multiples of 16 below 2^40");
    descriptor.sizes[axis] = sizes[axis];
    descriptor.strides[axis] = stride;
    descriptor.span += (sizes[axis] - 1) * stride;
  }
  *map = {};
  std::memcpy(map, &descriptor, sizeof descriptor);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, int type, uint32_t rank, CUdeviceptr address,
                                 const uint64_t *sizes, const uint64_t *strides, const int *lower,
                                 const int *upper, uint32_t channels, uint32_t pixels,
                                 const uint32_t *elementStrides, int interleave, int swizzle,
                                 int promotion, int fill) {
  {
    ENTER();
    RULE(rank == 4, "the mock knows only images with two spatial axes");
    RULE(pixels >= 1 && pixels <= 1024, "a box must have 1 to 1024 pixels");
    for (int axis = 0; axis < 2; ++axis) {
      RULE(std::min(lower[axis], upper[axis]) >= -128 && std::max(lower[axis], upper[axis]) <= 127,
           "corners must be -128 to 127");
      RULE(static_cast<int64_t>(sizes[1 + axis]) + upper[axis] > lower[axis],
           "the corners must enclose a pixel");
    }
  }
  // The other rules are those of a tiled map.
  const std::array<uint32_t, 4> box{channels, 1, 1, 1};
  return cuTensorMapEncodeTiled(map, type, rank, address, sizes, strides, box.data(),
                                elementStrides, interleave, swizzle, promotion, fill);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  ENTER();
  Work work;
  TRY(readLaunch({function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                  config->blockDimY, config->blockDimZ, config->sharedMemBytes, parameters, extra,
                  nullptr, nullptr},
                 work));
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute &attribute = config->attrs[i];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      work.overlaps = attribute.value.programmaticStreamSerializationAllowed != 0;
      continue;
    }
    RULE(attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
             attribute.value.clusterDim.y == 1 && attribute.value.clusterDim.z == 1,
         "the mock does not know this attribute");
    work.cluster = attribute.value.clusterDim.x;
  }
  return submit(work, config->hStream);
}
