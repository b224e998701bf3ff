// One line on a terminal that says what a long command is doing.

#ifndef INGOT_SUPPORT_PROGRESS_H
#define INGOT_SUPPORT_PROGRESS_H

#include "llvm/ADT/Twine.h"

#include <cstdint>
#include <string>

namespace ingot {

/// A piece of work, for as long as this lives. The innermost one is shown.
class Progress {
public:
  /// With a `total`, the line also says what share of it is done.
  explicit Progress(const llvm::Twine &activity, int64_t total = 0);
  Progress(const Progress &) = delete;
  ~Progress();

  /// Safe to call from several threads.
  void advance(int64_t amount = 1);

  /// Nothing is shown until this is called, nor if stderr is no terminal or $INGOT_PROGRESS is 0.
  static void enable();
  /// Takes the line away for now, so that a message can be printed.
  static void erase();

private:
  friend class ProgressLine;
  std::string activity;
  int64_t total, done = 0;
};

} // namespace ingot

#endif
