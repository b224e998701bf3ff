// A library, driven through the public C interface. `run`, `bench` and `check` share it.

#ifndef INGOT_TOOLS_INGOT_SESSION_H
#define INGOT_TOOLS_INGOT_SESSION_H

#include "Commands.h"

#include "ingot/TensorFile/TensorFile.h"
#include "ingot/ingot.h"

#include <deque>

namespace ingot::cli {

struct SessionOptions {
  std::string library, entry, weights;
  /// FILE, or NAME=FILE for a file of one tensor.
  std::vector<std::string> inputs;
  int threads = 0, device = 0;
  uint64_t seed = 0, offset = 0;
  bool noGraphs = false;

  void declare(CLI::App &command);
};

DType dtypeOf(const ingot_tensor_info &info);

class Session {
public:
  static llvm::Expected<std::unique_ptr<Session>> open(const SessionOptions &options);
  /// A session that can describe the library and make its inputs, which needs no GPU.
  static llvm::Expected<std::unique_ptr<Session>> peek(const SessionOptions &options);
  /// Makes such a session able to run.
  llvm::Error start(const SessionOptions &options);
  Session(const Session &) = delete;
  ~Session();

  int32_t rank() const { return ownRank; }
  ingot_model *handle() const { return model; }
  const ingot_model_info &info() const { return *api->info; }
  const ingot_entry_info &entry() const { return *chosen; }
  llvm::ArrayRef<const ingot_tensor_info *> inputInfos() const {
    return {chosen->inputs, chosen->num_inputs};
  }

  /// An empty name stands for the only entry point, or else for `forward`.
  llvm::Error chooseEntry(llvm::StringRef name);
  llvm::Error resetState(const SessionOptions &options);

  using Observer = std::function<void(const ingot_kernel_event &)>;
  /// Starts again from fresh state, and from then on reports each kernel that finishes.
  llvm::Error observe(const SessionOptions &options, Observer next);

  /// The entry's inputs in order, from the files in `sources`. Other tensors there are ignored.
  llvm::Expected<std::vector<HostTensor>> readInputs(llvm::ArrayRef<std::string> sources) const;

  /// Generates the entry's inputs. Each of `shapes` is NAME=SIZES, as in ids=8x128.
  llvm::Expected<std::vector<HostTensor>> makeInputs(llvm::ArrayRef<std::string> shapes) const;

  /// Checks the inputs, copies them to the model's device, and makes room for the outputs.
  /// Replaces the tensors of any earlier call.
  llvm::Error bind(std::vector<HostTensor> tensors);
  /// Makes `calls` calls on the bound tensors, and waits for them.
  llvm::Error run(int64_t calls = 1);
  /// As `run`, without waiting for a GPU.
  llvm::Error queue(int64_t calls);

  llvm::Expected<std::vector<HostTensor>> readOutputs();
  /// The inputs that the model writes to, and its state.
  llvm::Expected<std::vector<HostTensor>> readMutations();

private:
  /// The storage behind a DLTensor's pointers.
  struct Layout {
    std::vector<int64_t> shape, strides;
  };

  Session() = default;
  llvm::Error loadLibrary(llvm::StringRef path);
  llvm::Error seed(const SessionOptions &options);
  DLTensor describe(DType dtype, llvm::ArrayRef<int64_t> shape, const ingot_tensor_info &info);
  llvm::Error allocate(DLTensor &tensor, const ingot_tensor_info &info);
  llvm::Expected<HostTensor> download(const DLTensor &tensor, const ingot_tensor_info &info);
  llvm::Error check(ingot_status status) const;

  const ingot_api *api = nullptr;
  const ingot_entry_info *chosen = nullptr;
  ingot_model *model = nullptr;
  ingot_context *context = nullptr;
  int32_t ownRank = 0;
  Observer observer;
  DLDevice device{};
  ingot_error failure{};
  std::vector<DLTensor> inputs, outputs;
  std::deque<Layout> layouts;
  std::vector<void *> allocations;
};

} // namespace ingot::cli

#endif
