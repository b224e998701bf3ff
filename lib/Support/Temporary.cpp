#include "ingot/Support/Temporary.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <array>
#include <csignal>
#include <fcntl.h>
#include <random>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;

namespace ingot {
namespace {

/// A pipe that nobody writes to, so that reading it returns once its writers have ended. The
/// programs that ingot runs inherit that end, since they too may still be making files.
std::array<int, 2> makeLifeline() {
  std::array<int, 2> ends = {-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) == 0)
    fcntl(ends[1], F_SETFD, 0);
  return ends;
}

/// No handler sees SIGKILL, so this takes another process, outside the group that a kill is sent
/// to. Gives -1 if there can be none, which only risks litter.
pid_t startJanitor(const std::string &path) {
  static const std::array<int, 2> lifeline = makeLifeline();
  if (lifeline[0] < 0)
    return -1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addclose(&actions, lifeline[1]);
  posix_spawn_file_actions_adddup2(&actions, lifeline[0], STDIN_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const char *const script = R"(trap '' HUP INT TERM; read -r end; command -p rm -rf -- "$1")";
  const char *const arguments[] = {"sh", "-c", script, "ingot", path.c_str(), nullptr};
  char *const environment[] = {nullptr};
  pid_t janitor = -1;
  const int code = posix_spawn(&janitor, "/bin/sh", &actions, &attributes,
                               const_cast<char *const *>(arguments), environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return code == 0 ? janitor : -1;
}

} // namespace

TemporaryPath::TemporaryPath(const Twine &prefix) {
  // LLVM's own unique names replace each '%', even in the folder. And a relative path that began
  // with '-' or '@' would be an option to the C compiler.
  std::random_device random;
  SmallString<128> name(formatv("{0}{1:x-8}{2:x-8}", prefix.str(), random(), random()).str());
  std::ignore = sys::fs::make_absolute(name);
  path = name.str();
  janitor = startJanitor(path);
}

TemporaryPath::~TemporaryPath() {
  if (unlink(path.c_str()) != 0 && errno != ENOENT)
    std::ignore = sys::fs::remove_directories(path);
  if (janitor > 0 && kill(janitor, SIGKILL) == 0)
    sys::RetryAfterSignal(-1, waitpid, janitor, nullptr, 0);
}

Expected<std::unique_ptr<TemporaryPath>> makeTemporaryFolder() {
  const std::string chosen = sys::Process::GetEnv("TMPDIR").value_or("");
  const std::string parent = chosen.empty() ? "/tmp" : chosen;
  auto folder = std::make_unique<TemporaryPath>(parent + "/ingot-");
  if (mkdir(folder->str().c_str(), S_IRWXU) == 0)
    return folder;
  const std::string cause = sys::StrError();
  return makeError(Fault::Environment,
                   "cannot make a temporary folder in " + parent + " (see TMPDIR): " + cause);
}

} // namespace ingot
