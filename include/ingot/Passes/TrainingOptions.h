// What `--train` and the flags that go with it ask for.

#ifndef INGOT_PASSES_TRAININGOPTIONS_H
#define INGOT_PASSES_TRAININGOPTIONS_H

#include <string>
#include <vector>

namespace ingot {

struct TrainingOptions {
  /// Patterns of the names of parameters, of inputs and of modules.
  std::vector<std::string> freeze, noDecay, inputGradients, checkpoint;
  /// The outputs that take a gradient. None means all that can.
  std::vector<unsigned> losses;
  bool minCut = true;
  /// Up to 1, a share of what the minimum cut saves without a budget. Above 1, bytes.
  double memoryBudget = 1;
  std::string optimizer; ///< "sgd", "adamw" or none
};

} // namespace ingot

#endif
