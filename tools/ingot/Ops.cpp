// `ingot ops`

#include "Commands.h"
#include "Output.h"

#include "ingot/Dialect/Aten/OperatorTable.h"

using namespace llvm;

namespace ingot::cli {
namespace {

struct Options {
  std::string filter;
  bool json = false;
};

Error run(const Options &options) {
  Json list = Json::array();
  for (const aten::Operator *op : aten::allOperators()) {
    std::string name = op->schema.qualifiedName();
    if (op->derived || op->family == "Internal" || !StringRef(name).contains(options.filter))
      continue;
    if (options.json)
      list.push_back({{"name", name}, {"family", op->family.str()}});
    else
      outs() << name << '\n';
  }
  if (options.json)
    outs() << jsonText({{"format", kJsonFormat}, {"operators", list}});
  else
    note("the in-place, out=, _foreach_ and _copy forms of these are supported too");
  return Error::success();
}

} // namespace

Action defineOps(CLI::App &command) {
  auto options = std::make_shared<Options>();
  command.add_option("filter", options->filter, "List only the names that contain this");
  command.add_flag("--json", options->json, "Print JSON");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
