#include "TrainingArguments.h"

#include <cmath>

using namespace llvm;

namespace ingot::cli {
namespace {

/// A share from 0 to 1, or a number of bytes with a unit.
std::optional<double> parseBudget(StringRef text) {
  StringRef digits = text.take_front(text.find_first_of("BKMG")), unit = text.substr(digits.size());
  double number = 0;
  if (digits.getAsDouble(number) || !std::isfinite(number) || number < 0)
    return std::nullopt;
  if (unit.empty())
    return number <= 1 ? std::optional(number) : std::nullopt;
  for (auto [power, name] : enumerate(std::array{"B", "KiB", "MiB", "GiB"}))
    if (unit == name)
      // Saved values take whole blocks, so 2 bytes are as few as none, and are not a share.
      return std::max(std::ldexp(number, 10 * static_cast<int>(power)), 2.0);
  return std::nullopt;
}

} // namespace

void TrainingArguments::declare(CLI::App &command) {
  constexpr const char *kGroup = "Training";
  CLI::Option *flag =
      command.add_flag("--train", train, "Add a `backward` entry point that computes gradients")
          ->group(kGroup);
  auto add = [&](const char *name, auto &value, const char *help) {
    return command.add_option(name, value, help)
        ->allow_extra_args(false)
        ->needs(flag)
        ->group(kGroup);
  };
  add("--loss", options.losses, "Differentiate this output, counted from 0 (default: all)");
  add("--freeze", options.freeze, "Give no gradient to the parameters that match this pattern");
  add("--input-grad", options.inputGradients, "Give a gradient to the inputs that match");
  add("--partition", partition,
      "Save what the backward pass reads (default), or recompute what is cheap (min-cut, which is "
      "used unless --no-functionalize is given)")
      ->check(CLI::IsMember({"default", "min-cut"}));
  add("--memory-budget", memoryBudget,
      "Save at most this share of the usual bytes, as in 0.5, or this many, as in 512MiB");
  add("--checkpoint", options.checkpoint, "Recompute the modules that match this pattern");
  CLI::Option *optimizer =
      add("--optimizer", options.optimizer, "Add a `step` entry point that updates the parameters")
          ->check(CLI::IsMember({"sgd", "adamw"}));
  add("--no-decay", options.noDecay, "Apply no weight decay to the parameters that match")
      ->needs(optimizer);
}

Expected<std::optional<TrainingOptions>> TrainingArguments::resolve(bool keepsPlacement) const {
  if (!train)
    return std::nullopt;
  TrainingOptions resolved = options;
  resolved.minCut = partition.empty() ? !keepsPlacement : partition == "min-cut";
  if (resolved.minCut && keepsPlacement)
    return badInput("--partition min-cut moves operators between the passes, which "
                    "--no-functionalize forbids");
  if (memoryBudget.empty())
    return resolved;
  if (!resolved.minCut)
    return badInput("--memory-budget needs --partition min-cut; --checkpoint works with both");
  std::optional<double> budget = parseBudget(memoryBudget);
  if (!budget)
    return badInput("--memory-budget is a share from 0 to 1, or a size in B, KiB, MiB or GiB, "
                    "not '" +
                    memoryBudget + "'");
  resolved.memoryBudget = *budget;
  return resolved;
}

} // namespace ingot::cli
