#include "Stages.h"

#include "ingot/Support/Origin.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

/// Everything else in an entry names a buffer or a descriptor.
bool isWork(Operation &op) { return op.getNumResults() == 0 && !plan::isControl(&op); }

size_t countStages(plan::EntryOp entry) {
  size_t count = 0;
  bool open = false;
  for (Operation &op : *entry.getBody()) {
    if (plan::isControl(&op))
      open = false;
    else if (isWork(op))
      count += !std::exchange(open, true);
  }
  return count;
}

/// " in aten.item.default (model.py:7)", as far as that is known.
std::string placeOf(Operation *op) {
  SmallVector<Origin> origins = getOrigins(op->getLoc());
  if (origins.empty())
    return "";
  const std::string source = origins.back().source();
  return " in " + origins.back().op.str() + (source.empty() ? "" : " (" + source + ")");
}

class ControlPrinter {
public:
  ControlPrinter(plan::EntryOp entry, Speller &spell, raw_ostream &os)
      : entry(entry), spell(spell), os(os), symbols(callSymbols(entry)) {}

  void print() {
    for (auto [index, symbol] : llvm::enumerate(symbols))
      os << formatv("  int64_t {0} = call->symbols[{1}];\n", spell(symbol), index);
    os << "  int64_t word = 0;\n";
    // More stages than this would push each other out of a context's cache of graphs.
    constexpr size_t kMostReplayed = 8;
    if (countStages(entry) > kMostReplayed)
      os << "  call->one_by_one = 1;\n";
    for (plan::CountOp loop : entry.getOps<plan::CountOp>())
      os << formatv("  int64_t steps_{0} = 0;\n", loop.getExit());

    // The first stage always runs, since it reports what an earlier call left to report.
    bool pending = true;
    for (Operation &op : *entry.getBody()) {
      pending |= isWork(op);
      if (!plan::isControl(&op))
        continue;
      if (std::exchange(pending, false))
        runStage();
      llvm::TypeSwitch<Operation *>(&op)
          .Case<plan::FetchOp, plan::AssignOp, plan::CheckOp, plan::LabelOp, plan::JumpOp,
                plan::CountOp, plan::DeliverOp>([&](auto control) { print(control); });
      ++index;
    }
    if (pending)
      runStage();
    os << "  return INGOT_OK;\n";
  }

private:
  void runStage() {
    os << formatv("  INGOT_TRY(ingot_run_stage(call, {0}));\n", stageBefore(index));
  }
  void fetchWord() {
    os << formatv("  INGOT_TRY(ingot_fetch(call, {0}, &word));\n", stageBefore(index) + 1);
  }
  void set(sym::Expr symbol, StringRef value) {
    os << formatv("  {0} = ingot_set_size(call, {1}, {2});\n", spell(symbol),
                  llvm::find(symbols, symbol) - symbols.begin(), value);
  }

  void print(plan::FetchOp fetch) {
    const sym::Range range = fetch.getSymbol().range();
    fetchWord();
    os << formatv("  INGOT_TRY(ingot_check_size(call, word, {0}L, {1}L, {2}));\n", range.min,
                  range.max, quote(placeOf(fetch)));
    set(fetch.getSymbol(), "word");
  }

  void print(plan::AssignOp assign) { set(assign.getSymbol(), spell(assign.getValue())); }

  void print(plan::CheckOp check) {
    os << formatv("  if (({0}) == 0)\n    return ingot_fail_check(call, {1});\n",
                  spell(check.getHolds()), quote(check.getText()));
  }

  void print(plan::LabelOp label) { os << formatv("label_{0}:\n", label.getNumber()); }

  void print(plan::JumpOp jump) {
    if (jump.getWord())
      fetchWord();
    if (jump.getWord() || jump.getHolds())
      os << formatv("  if (({0}) == 0)\n  ", jump.getWord() ? "word" : spell(*jump.getHolds()));
    os << formatv("  goto label_{0};\n", jump.getLabel());
  }

  void print(plan::CountOp loop) {
    os << formatv("  if (steps_{0}++ >= {1}) {{\n    steps_{0} = 0;\n    goto label_{0};\n  }\n",
                  loop.getExit(), spell(loop.getCount()));
  }

  void print(plan::DeliverOp deliver) {
    const ArrayRef<sym::Expr> shape =
        plan::getOutputs(entry)[deliver.getOutput()].getTensor().getShape();
    os << formatv("  INGOT_TRY(ingot_deliver(call, {0}, {1}, (const int64_t[]){{{2}}));\n",
                  stageBefore(index) + 1, deliver.getOutput(),
                  llvm::join(llvm::map_to_vector(shape, std::ref(spell)), ", "));
  }

  plan::EntryOp entry;
  Speller &spell;
  raw_ostream &os;
  const SmallVector<sym::Expr> symbols;
  size_t index = 0; ///< Among the control operations
};

} // namespace

SmallVector<sym::Expr> callSymbols(plan::EntryOp entry) {
  auto symbols = llvm::map_to_vector(symbolsOf(entry), [](auto *symbol) { return symbol->self; });
  const plan::DataSizes sizes(entry);
  llvm::append_range(symbols, sizes.all().keys());
  return symbols;
}

void printControl(plan::EntryOp entry, Speller &spell, raw_ostream &os) {
  ControlPrinter(entry, spell, os).print();
}

} // namespace ingot::shim
