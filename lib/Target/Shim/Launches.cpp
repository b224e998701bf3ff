#include "Launches.h"

#include "ingot/Dialect/Plan/External.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Target.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace ingot::provenance;
namespace json = llvm::json;

namespace ingot::shim {
namespace {

json::Value formula(StringRef text) {
  int64_t number = 0;
  return llvm::to_integer(text, number, 10) ? json::Value(number) : text.str();
}

void printOrigin(const Origin &origin, json::OStream &out) {
  out.attribute("node", jsonText(origin.node));
  out.attribute("op", jsonText(origin.op));
  out.attribute("module", jsonText(origin.module));
  out.attribute("source", jsonText(origin.source()));
}

Origin originOf(const Node &node) { return getOrigins(node.origin).front(); }

std::string statementOf(const Node &node) {
  const std::string call = (originOf(node).op + "(" + node.arguments + ")").str();
  return node.type == "()" ? call : (node.name + ": " + node.type + " = " + call).str();
}

/// `launch` is the first of its alternatives.
void printSchedules(plan::LaunchOp launch, json::OStream &out) {
  const plan::CandidateAttr first = launch.getCandidateAttr();
  json::Array schedules;
  for (Operation *op = launch; std::ssize(schedules) < first.getCount(); op = op->getNextNode())
    if (auto alternative = dyn_cast<plan::LaunchOp>(op))
      schedules.push_back(alternative.getScheduleName());
  out.attribute("problem", first.getProblem());
  out.attribute("schedules", std::move(schedules));
}

ValueRange buffersOf(Operation *op) {
  auto gemm = dyn_cast<plan::GemmOp>(op);
  return gemm ? ValueRange(gemm.getArguments()) : ValueRange(op->getOperands());
}

sym::Expr bytesOf(plan::SliceOp slice) {
  return slice.getBytes().value_or(static_cast<int64_t>(slice.getEnd() - slice.getBegin()));
}

} // namespace

json::Value jsonText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

json::Value jsonSize(sym::Expr size) {
  return size.isConstant() ? json::Value(*size.constant()) : size.str();
}

std::vector<Launches::Launch> Launches::list(plan::EntryOp entry) {
  std::vector<Launch> launches;
  entry.walk([&](Operation *op) {
    if (auto launch = dyn_cast<plan::LaunchOp>(op)) {
      if (!launch.isAlternative() || launch.getCandidateAttr().getIndex() == 0)
        launches.push_back({op, launch.getLabel(), launch.getKind(), launch.getKernel()});
    } else if (auto gemm = dyn_cast<plan::GemmOp>(op)) {
      launches.push_back({op, gemm.getLabel(), "gemm", gemm.getEpilogue()});
    } else if (auto external = dyn_cast<plan::ExternOp>(op)) {
      launches.push_back({op, external.getLabel(), "external", external.getCallee()});
    } else if (isa<plan::CopyOp>(op)) {
      launches.push_back({op, "copy", "copy"});
    }
  });
  return launches;
}

Launches::Launches(const Library &library, plan::EntryOp entry)
    : entry(entry), graph(Graph::load(entry->getParentOp(), entry.getSymName())),
      launches(list(entry)), escapes(graph.nodes.size()) {
  int64_t count = 0;
  for (const Library::Variant &variant : library.variants)
    for (const plan::EntryOp other : variant.entries) {
      if (other == entry)
        first = count;
      count += std::ssize(list(other));
    }

  for (auto [index, launch] : llvm::enumerate(launches)) {
    numbers[launch.op] = first + static_cast<int64_t>(index);
    // A copy that makes room for an update in place has the location of that update.
    auto copy = dyn_cast<plan::CopyOp>(launch.op);
    launch.note = copy ? std::nullopt : KernelNote::of(launch.op->getLoc());
    launch.origins = graph.find(launch.op->getLoc());
    if (copy && launch.origins.empty())
      launch.origins = originsOf(copy);
    if (launch.note)
      numbersById[launch.note->id] = numbers[launch.op];
    for (const int64_t origin : launch.origins) {
      firstNumbers.try_emplace(origin, numbers[launch.op]);
      for (const int64_t operand : graph.nodes[origin].operands)
        if (firstNumbers.contains(operand) && !llvm::binary_search(launch.origins, operand))
          escapes[operand] = true;
    }
  }
  for (const Node &node : graph.nodes)
    if (node.kind == Node::Exit || node.fate == Node::Alias || node.fate == Node::Steered)
      for (const int64_t operand : node.operands)
        escapes[operand] = true;
}

Indices Launches::originsOf(plan::CopyOp copy) const {
  std::string name;
  if (auto output = copy.getTarget().getDefiningOp<plan::OutputOp>())
    name = Graph::outputExit(output.getIndex());
  else if (auto input = copy.getTarget().getDefiningOp<plan::InputOp>())
    name = Graph::inputExit(input.getIndex());
  else if (auto global = copy.getTarget().getDefiningOp<plan::GlobalOp>())
    name = Graph::stateExit(global.getGlobal());
  const std::optional<int64_t> exit = graph.findExit(name);
  if (!exit)
    return {};
  // A copy that does no node's work is charged to the node whose value it delivers.
  const Node &node = graph.nodes[*exit];
  return !node.copied.empty() ? node.copied
                              : llvm::filter_to_vector<4>(
                                    ArrayRef(node.operands).take_front(), [&](int64_t operand) {
                                      return graph.nodes[operand].isOperator();
                                    });
}

std::string Launches::markFor(Operation *op) const {
  const auto found = numbers.find(op);
  if (found == numbers.end())
    return "";
  const std::optional<KernelNote> note = KernelNote::of(op->getLoc());
  return llvm::formatv("\n  ingot_mark(call, {0}, {1});", found->second,
                       quote(note ? note->module : ""));
}

void Launches::printOrigins(const Launch &launch, json::OStream &out) const {
  for (const int64_t index : launch.origins)
    out.object([&] {
      printOrigin(originOf(graph.nodes[index]), out);
      out.attribute("index", index);
    });
  if (launch.origins.empty())
    for (const Origin &origin : getOrigins(launch.op->getLoc()))
      if (origin.op != "input" && origin.op != "output")
        out.object([&] { printOrigin(origin, out); });
}

void Launches::printFragment(const Launch &launch, json::OStream &out) const {
  SetVector<int64_t> inputs;
  Indices outputs;
  std::string statements;
  for (const int64_t index : launch.origins) {
    const Node &node = graph.nodes[index];
    for (const int64_t operand : llvm::concat<const int64_t>(node.operands, node.models))
      if (!llvm::binary_search(launch.origins, operand))
        inputs.insert(operand);
    statements += statementOf(node) + "\n";
    if (escapes[index] || index == launch.origins.back())
      outputs.push_back(index);
  }
  // Only the graph of an entry that a pass derived, such as `backward`, has no exit.
  const bool derived = !launch.origins.empty() && graph.nodes.back().kind != Node::Exit;
  std::string fragment = derived ? "# differentiates or recomputes\n" : "";
  for (const int64_t index : inputs)
    fragment +=
        llvm::formatv("given {0}: {1}{2}\n", graph.nodes[index].name, graph.nodes[index].type,
                      firstNumbers.lookup(index) > numbers.lookup(launch.op)
                          ? "  # not read by the part done here"
                          : "");
  fragment += statements;
  auto nameOf = [&](int64_t index) { return graph.nodes[index].name; };
  if (!outputs.empty())
    fragment += "return " + llvm::join(llvm::map_range(outputs, nameOf), ", ") + "\n";
  out.attribute("inputs", json::Array(inputs));
  out.attribute("outputs", json::Array(outputs));
  out.attribute("fragment", jsonText(fragment));
}

void Launches::printNote(const Launch &launch, const Workspace &workspace,
                         json::OStream &out) const {
  const KernelNote &note = *launch.note;
  out.attribute("module", jsonText(note.module));
  if (!note.bytes.empty()) {
    out.attribute("flops", formula(note.flops));
    out.attribute("bytes", formula(note.bytes));
    out.attribute("weight_bytes", formula(note.weightBytes));
  }
  if (!note.operandType.empty())
    out.attribute("operand_dtype", note.operandType);
  out.attributeArray("producers", [&] {
    for (const KernelNote::Producer &producer : note.producers)
      if (auto number = numbersById.find(producer.id); number != numbersById.end())
        out.value(json::Object{{"kernel", number->second}, {"reason", producer.reason}});
  });
  const ValueRange buffers = buffersOf(launch.op);
  out.attributeArray("results", [&] {
    for (const KernelNote::Result &result : note.results)
      out.object([&] {
        out.attribute("dtype", result.dtype);
        out.attribute("shape", json::Array(llvm::map_range(result.shape, formula)));
        out.attribute("nodes", json::Array(result.nodes));
        auto slice = result.buffer < std::ssize(buffers)
                         ? buffers[result.buffer].getDefiningOp<plan::SliceOp>()
                         : nullptr;
        out.attribute("offset", slice ? jsonSize(workspace.offsetOf(slice)) : nullptr);
      });
  });
}

void Launches::printKernels(json::OStream &out) const {
  const Workspace workspace(entry);
  for (const Launch &launch : launches)
    out.object([&] {
      out.attribute("name", jsonText(launch.name));
      out.attribute("kind", jsonText(launch.kind));
      out.attribute("entry", jsonText(plan::EntryOp(entry).getSymName()));
      out.attribute("target", Target::of(entry).name());
      out.attribute("symbol", launch.symbol.empty() ? nullptr : jsonText(launch.symbol));
      if (auto op = dyn_cast<plan::LaunchOp>(launch.op); op && op.getCandidateAttr())
        printSchedules(op, out);
      out.attributeArray("origins", [&] { printOrigins(launch, out); });
      printFragment(launch, out);
      if (launch.note)
        printNote(launch, workspace, out);
      else if (auto copy = dyn_cast<plan::CopyOp>(launch.op))
        out.attribute("bytes", jsonSize(2 * copy.getBytes()));
    });
}

void Launches::printNodes(json::OStream &out) const {
  static constexpr StringLiteral fates[] = {"unused", "kernel", "folded", "alias", "control"};
  for (const Node &node : graph.nodes) {
    // Exits come last, so leaving them out keeps the numbers of the rest.
    if (node.kind == Node::Exit)
      break;
    out.object([&] {
      out.attribute("name", jsonText(node.name));
      out.attribute("type", node.type);
      if (node.kind == Node::Leaf)
        return;
      printOrigin(originOf(node), out);
      out.attribute("arguments", jsonText(node.arguments));
      out.attribute("operands", json::Array(node.operands));
      out.attribute("fate", fates[node.fate]);
    });
  }
}

void Launches::printBuffers(json::OStream &out) const {
  llvm::MapVector<Operation *, std::pair<int64_t, int64_t>> spans;
  int64_t number = first;
  plan::EntryOp(entry).walk([&](Operation *op) {
    // An alternative counts as the launch before it.
    if (numbers.contains(op))
      number = numbers.lookup(op);
    else if (!isa<plan::LaunchOp>(op))
      return;
    for (Value buffer : op->getOperands())
      if (auto slice = buffer.getDefiningOp<plan::SliceOp>())
        spans.try_emplace(slice, number, number).first->second.second = number;
  });
  const Workspace workspace(entry);
  for (const auto &[op, span] : spans) {
    auto slice = cast<plan::SliceOp>(op);
    out.object([&] {
      out.attribute("offset", jsonSize(workspace.offsetOf(slice)));
      out.attribute("bytes", jsonSize(bytesOf(slice)));
      out.attribute("first", span.first);
      out.attribute("last", span.second);
    });
  }
}

} // namespace ingot::shim
