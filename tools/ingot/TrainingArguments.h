// `--train`, and the flags that go with it.

#ifndef INGOT_TOOLS_INGOT_TRAININGARGUMENTS_H
#define INGOT_TOOLS_INGOT_TRAININGARGUMENTS_H

#include "Commands.h"

#include "ingot/Passes/TrainingOptions.h"

#include <optional>

namespace ingot::cli {

struct TrainingArguments {
  bool train = false;
  std::string partition, memoryBudget;
  TrainingOptions options;

  void declare(CLI::App &command);
  /// Nothing without `--train`. `keepsPlacement` is for a program that must run as it is written.
  llvm::Expected<std::optional<TrainingOptions>> resolve(bool keepsPlacement) const;
};

} // namespace ingot::cli

#endif
