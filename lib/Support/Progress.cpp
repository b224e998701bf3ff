#include "ingot/Support/Progress.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <sys/ioctl.h>
#include <thread>
#include <unistd.h>
#include <vector>

using namespace std::chrono_literals;

namespace ingot {

/// A thread draws the line, so that it keeps moving through a step that reports nothing.
class ProgressLine {
public:
  static ProgressLine &get() {
    static ProgressLine line;
    return line;
  }

  void start() {
    painter = std::jthread([this](const std::stop_token &stop) {
      const auto began = std::chrono::steady_clock::now();
      std::condition_variable_any sleeper;
      std::unique_lock lock(mutex);
      // A quick command shows nothing.
      for (auto pause = 500ms;
           !sleeper.wait_for(lock, stop, pause, [] { return false; }) && !stop.stop_requested();
           pause = 100ms)
        draw((std::chrono::steady_clock::now() - began) / 1s);
    });
  }

  void erase() {
    if (std::exchange(shown, false))
      put("");
  }

  std::mutex mutex;
  std::vector<const Progress *> stack;

private:
  static void put(const std::string &text) {
    const std::string line = "\r" + text + "\x1b[K";
    std::ignore = write(STDERR_FILENO, line.data(), line.size());
  }

  void draw(int64_t seconds) {
    // A job in the background must not write over its shell's prompt.
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (stack.empty() || (foreground > 0 && foreground != getpgrp()))
      return;
    const Progress &work = *stack.back();
    std::string text = llvm::formatv("[{0} s] {1}", seconds, work.activity);
    if (work.total > 0)
      text += llvm::formatv(" {0}%", 100 * work.done / work.total);
    // A line that wrapped could not be erased.
    if (winsize size{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
      text = text.substr(0, size.ws_col - 1);
    put(text);
    shown = true;
  }

  bool shown = false;
  std::jthread painter;
};

Progress::Progress(const llvm::Twine &activity, int64_t total)
    : activity(activity.str()), total(total) {
  const std::scoped_lock lock(ProgressLine::get().mutex);
  ProgressLine::get().stack.push_back(this);
}

Progress::~Progress() {
  ProgressLine &line = ProgressLine::get();
  const std::scoped_lock lock(line.mutex);
  std::erase(line.stack, this);
  if (line.stack.empty())
    line.erase();
}

void Progress::advance(int64_t amount) {
  const std::scoped_lock lock(ProgressLine::get().mutex);
  done += amount;
}

void Progress::enable() {
  using llvm::sys::Process;
  if (isatty(STDERR_FILENO) && Process::GetEnv("TERM") != "dumb" &&
      Process::GetEnv("INGOT_PROGRESS") != "0")
    ProgressLine::get().start();
}

void Progress::erase() {
  const std::scoped_lock lock(ProgressLine::get().mutex);
  ProgressLine::get().erase();
}

} // namespace ingot
