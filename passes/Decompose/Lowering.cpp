#include "Lowering.h"

#include "ingot/Dialect/Aten/Contracts.h"
#include "ingot/Dialect/Aten/OperatorNames.h"
#include "ingot/Passes/Decompose.h"

namespace ingot {
namespace decompose {

static const aten::ByOperatorName<Lowering> &loweringsByName() {
  static const aten::ByOperatorName<Lowering> table(
      {activationLowerings(), arithmeticLowerings(),    attentionLowerings(),
       comparisonLowerings(), convolutionLowerings(),   creationLowerings(),
       gradientLowerings(),   indexingLowerings(),      lossLowerings(),
       movementLowerings(),   normalizationLowerings(), poolingLowerings(),
       productLowerings(),    recurrentLowerings(),     reductionLowerings(),
       resamplingLowerings(), solverLowerings(),        sortingLowerings(),
       specialLowerings(),    internalLowerings(),      randomLowerings(),
       selectionLowerings()});
  return table;
}

const Lowering *findLowering(llvm::StringRef name) { return loweringsByName().lookup(name); }

} // namespace decompose

std::vector<std::string> findLoweringMismatches() {
  auto isFunctional = [](const aten::Operator *row) {
    return row && row->role == aten::Role::Functional;
  };
  std::vector<std::string> problems = aten::findContractMismatches();
  for (const aten::Operator *row : aten::allOperators())
    if (isFunctional(row) && !decompose::findLowering(row->name()))
      problems.push_back(row->name().str() + " has a row but no lowering");
  for (auto [name, lowering] : decompose::loweringsByName().entries()) {
    if (!isFunctional(aten::lookupOperator(name)) &&
        llvm::none_of(aten::lookupOverloads(name), isFunctional))
      problems.push_back(name.str() + " has a lowering but no row");
    if (decompose::findLowering(name) != lowering)
      problems.push_back(name.str() + " has two lowerings");
  }
  return problems;
}

} // namespace ingot
