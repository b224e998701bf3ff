#include "Tools.h"

#include "ingot/Support/Embedded.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <cstring>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;

extern "C" const ingot::EmbeddedFile ingotRuntimeFiles[];

namespace ingot {

StringRef embedded(StringRef path) {
  for (const EmbeddedFile *file = ingotRuntimeFiles; file->name; ++file)
    if (file->name == sys::path::filename(path))
      return file->contents();
  llvm_unreachable("CMakeLists.txt embeds every file of the runtime that is named here");
}

Expected<std::string> findCompiler() {
  const std::string chosen = sys::Process::GetEnv("INGOT_CC").value_or("");
  if (!chosen.empty()) {
    if (ErrorOr<std::string> path = sys::findProgramByName(chosen);
        path && sys::fs::can_execute(*path))
      return *path;
    return makeError(Fault::Environment, "INGOT_CC names " + chosen + ", which is not a program");
  }
  for (const StringRef name : {"cc", "gcc", "clang"})
    if (ErrorOr<std::string> path = sys::findProgramByName(name))
      return *path;
  return makeError(Fault::Environment, "linking a library needs a C compiler, and there is no `cc` "
                                       "on PATH; install gcc or clang, or set INGOT_CC");
}

Error writeFile(const std::string &path, StringRef contents) {
  std::error_code code = sys::fs::create_directories(sys::path::parent_path(path));
  if (!code) {
    raw_fd_ostream os(path, code);
    if (!code) {
      os << contents;
      os.close();
      code = os.error();
      os.clear_error();
    }
  }
  if (code)
    return makeError(Fault::Environment, "cannot write " + path + ": " + code.message());
  return Error::success();
}

Expected<std::string> readFile(const std::string &path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return makeError(Fault::Environment,
                     "cannot read " + path + ": " + buffer.getError().message());
  return (*buffer)->getBuffer().str();
}

/// Gives an error number, as posix_spawn does. All that the program prints goes to `output`.
static int start(ArrayRef<std::string> command, const std::string &folder, int output,
                 pid_t &child) {
  std::vector<char *> arguments;
  for (const std::string &argument : command)
    arguments.push_back(const_cast<char *>(argument.c_str()));
  arguments.push_back(nullptr);
  // Its messages are searched, so they must not be translated.
  std::string settings[] = {"TMPDIR=" + folder, "LC_ALL=C"};
  std::vector<char *> environment = {settings[0].data(), settings[1].data()};
  for (char **variable = environ; *variable; ++variable)
    if (!is_contained({"TMPDIR", "LC_ALL"}, StringRef(*variable).split('=').first))
      environment.push_back(*variable);
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const scope_exit destroy([&] { posix_spawn_file_actions_destroy(&actions); });
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  return posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data());
}

Error run(ArrayRef<std::string> command, const std::string &folder, Fault fault) {
  auto cannotRun = [&](int code) {
    return makeError(Fault::Environment,
                     "cannot run " + command.front() + ": " + sys::StrError(code));
  };
  // A file could not take the message that the disk is full.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return cannotRun(errno);
  pid_t child = -1;
  const int code = start(command, folder, ends[1], child);
  close(ends[1]);
  SmallString<0> log;
  consumeError(sys::fs::readNativeFileToEOF(ends[0], log));
  close(ends[0]);
  if (code != 0)
    return cannotRun(code);
  int status = 0;
  if (sys::RetryAfterSignal(-1, waitpid, child, &status, 0) < 0)
    return cannotRun(errno);
  if (status == 0)
    return Error::success();

  const std::string failed = command.front() + " could not build the library: ";
  if (WIFSIGNALED(status))
    return makeError(Fault::Environment, failed + strsignal(WTERMSIG(status)));
  for (const int full : {ENOSPC, EDQUOT, EFBIG})
    if (log.str().contains(sys::StrError(full)))
      return makeError(Fault::Environment, failed + sys::StrError(full) + " in " +
                                               sys::path::parent_path(folder) + " (see TMPDIR)");
  return makeError(fault, StringRef(failed).rtrim() + "\n" + log.str().take_front(4000).rtrim());
}

} // namespace ingot
