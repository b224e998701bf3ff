#include "ingot/Support/InputFile.h"

#include "ingot/Support/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/simple_ilist.h"
#include "llvm/Support/FileSystem.h"

#include <csignal>
#include <mutex>
#include <unistd.h>

using namespace llvm;
namespace fs = sys::fs;

namespace ingot {
namespace {

constexpr StringLiteral kChanged = " was truncated or replaced while ingot was reading it; run the "
                                   "command again once it is complete";

class Input final : public MemoryBuffer, public ilist_node<Input> {
public:
  Input(std::unique_ptr<MemoryBuffer> mapping, const fs::file_status &opened);
  ~Input() override;

  StringRef getBufferIdentifier() const override { return mapping->getBufferIdentifier(); }
  BufferKind getBufferKind() const override { return mapping->getBufferKind(); }

  /// One that was only removed is still whole.
  bool hasChanged() const {
    fs::file_status now;
    return !fs::status(getBufferIdentifier(), now) &&
           (!fs::equivalent(now, opened) || now.getSize() != opened.getSize() ||
            now.getLastModificationTime() != opened.getLastModificationTime());
  }

private:
  std::unique_ptr<MemoryBuffer> mapping;
  fs::file_status opened;
};

/// No thread touches a mapping while it holds this, so the handler of SIGBUS may take it.
std::mutex mutex;
simple_ilist<Input> inputs;
struct sigaction earlierAction;

void onBusError(int signal, siginfo_t *info, void *) {
  const std::scoped_lock lock(mutex);
  const auto *address = static_cast<const char *>(info->si_addr);
  for (const Input &input : inputs)
    if (address >= input.getBufferStart() && address < input.getBufferEnd()) {
      for (const StringRef text : {StringRef("ingot: error: "), input.getBufferIdentifier(),
                                   StringRef(kChanged), StringRef("\n")})
        std::ignore = write(STDERR_FILENO, text.data(), text.size());
      _exit(static_cast<int>(Fault::BadInput));
    }
  // The access is tried again, and then reported as any other crash.
  sigaction(signal, &earlierAction, nullptr);
}

Input::Input(std::unique_ptr<MemoryBuffer> bytes, const fs::file_status &opened)
    : mapping(std::move(bytes)), opened(opened) {
  init(mapping->getBufferStart(), mapping->getBufferEnd(), /*RequiresNullTerminator=*/false);
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = onBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlierAction);
  });
  const std::scoped_lock lock(mutex);
  inputs.push_back(*this);
}

Input::~Input() {
  const std::scoped_lock lock(mutex);
  inputs.remove(*this);
}

} // namespace

ErrorOr<std::unique_ptr<MemoryBuffer>> mapInput(StringRef path) {
  int file = -1;
  if (const std::error_code code = fs::openFileForRead(path, file))
    return code;
  const scope_exit closeFile([&] { close(file); });
  fs::file_status status;
  if (const std::error_code code = fs::status(file, status))
    return code;
  auto bytes =
      MemoryBuffer::getOpenFile(file, path, /*FileSize=*/-1, /*RequiresNullTerminator=*/false);
  if (!bytes || !fs::is_regular_file(status))
    return bytes;
  return std::make_unique<Input>(std::move(*bytes), status);
}

Error checkInputs() {
  const std::scoped_lock lock(mutex);
  for (const Input &input : inputs)
    if (input.hasChanged())
      return makeError(Fault::BadInput, input.getBufferIdentifier() + kChanged);
  return Error::success();
}

} // namespace ingot
