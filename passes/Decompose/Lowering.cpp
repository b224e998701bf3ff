#include "Lowering.h"

#include "ingot/Dialect/Aten/OperatorTable.h"
#include "ingot/Passes/Decompose.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace ingot {
namespace decompose {
namespace {

llvm::SmallVector<std::pair<llvm::StringRef, const Lowering *>> namedLowerings() {
  llvm::SmallVector<std::pair<llvm::StringRef, const Lowering *>> named;
  for (Lowerings family : {activationLowerings(), arithmeticLowerings(),    attentionLowerings(),
                           comparisonLowerings(), convolutionLowerings(),   creationLowerings(),
                           gradientLowerings(),   indexingLowerings(),      lossLowerings(),
                           movementLowerings(),   normalizationLowerings(), poolingLowerings(),
                           productLowerings(),    recurrentLowerings(),     reductionLowerings(),
                           resamplingLowerings(), solverLowerings(),        sortingLowerings(),
                           specialLowerings(),    internalLowerings(),      randomLowerings(),
                           selectionLowerings()})
    for (const Lowering &lowering : family)
      for (llvm::StringRef name : llvm::split(lowering.names, ' '))
        named.emplace_back(name, &lowering);
  return named;
}

} // namespace

const Lowering *findLowering(llvm::StringRef name) {
  static const auto byName = [] {
    llvm::StringMap<const Lowering *> map;
    for (auto entry : namedLowerings())
      map.insert(entry);
    return map;
  }();
  const Lowering *exact = byName.lookup(name);
  return exact ? exact : byName.lookup(name.split('.').first);
}

} // namespace decompose

std::vector<std::string> findLoweringMismatches() {
  auto isFunctional = [](const aten::Operator *row) {
    return row && row->role == aten::Role::Functional;
  };
  std::vector<std::string> problems;
  for (const aten::Operator *row : aten::allOperators())
    if (isFunctional(row) && !decompose::findLowering(row->name()))
      problems.push_back(row->name().str() + " has a row but no lowering");
  for (auto [name, lowering] : decompose::namedLowerings()) {
    if (!isFunctional(aten::lookupOperator(name)) &&
        llvm::none_of(aten::lookupOverloads(name), isFunctional))
      problems.push_back(name.str() + " has a lowering but no row");
    if (decompose::findLowering(name) != lowering)
      problems.push_back(name.str() + " has two lowerings");
  }
  return problems;
}

} // namespace ingot
