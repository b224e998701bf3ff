#include "ingot/Support/Target.h"

#include "ingot/Support/Error.h"

#include "mlir/IR/BuiltinAttributes.h"

using namespace mlir;

namespace ingot {

llvm::Expected<Target> Target::parse(StringRef text) {
  if (text == "cpu")
    return Target{};
  StringRef rest = text;
  rest.consume_front("sm_");
  rest.consume_back("a");
  std::string digits = rest.str();
  if (digits.size() > 2 && digits[digits.size() - 2] == '.')
    digits.erase(digits.size() - 2, 1);
  int arch = 0;
  if (StringRef(digits).getAsInteger(10, arch) ||
      !llvm::is_contained({80, 86, 87, 89, 90, 100, 103, 110, 120, 121}, arch))
    return makeError(Fault::BadInput,
                     "unknown target '" + text +
                         "': use cpu, or a GPU from sm_80 on, such as sm_80, sm_89 or sm_90a");
  return Target{arch};
}

Target Target::of(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto name = op->getAttrOfType<StringAttr>(kAttribute))
      return llvm::expectedToOptional(parse(name)).value_or(Target{});
  return {};
}

std::string Target::name() const {
  return !isGpu() ? "cpu" : "sm_" + std::to_string(arch) + (isHopper() ? "a" : "");
}

} // namespace ingot
