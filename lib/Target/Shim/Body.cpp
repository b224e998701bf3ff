// Prints the function that issues an entry's launches.

#include "External.h"
#include "Launches.h"
#include "Stages.h"

#include "ingot/Support/Encoding.h"
#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

StringRef cpuTypeName(DType dtype) {
  static constexpr StringLiteral names[] = {"U8",  "U8",  "I8",   "I16", "I32",
                                            "I64", "F16", "BF16", "F32", "F64"};
  static_assert(std::size(names) == static_cast<size_t>(DType::F64) + 1);
  return names[static_cast<size_t>(dtype)];
}

/// TMA only moves bits, so a type that it lacks goes as another of the same width.
StringRef mapTypeName(DType dtype) {
  static constexpr StringLiteral names[] = {"UINT8", "UINT8",   "UINT8",    "UINT16",  "INT32",
                                            "INT64", "FLOAT16", "BFLOAT16", "FLOAT32", "FLOAT64"};
  static_assert(std::size(names) == static_cast<size_t>(DType::F64) + 1);
  return names[static_cast<size_t>(dtype)];
}

using Arguments = SmallVector<std::string>;

class BodyPrinter {
public:
  BodyPrinter(const Library &library, size_t variant, plan::EntryOp entry, Speller &spell,
              Constants &constants)
      : library(library), variant(variant), entry(entry), spell(spell), constants(constants),
        workspace(entry), launches(library, entry), numInputs(plan::getInputs(entry).size()) {}

  void print(raw_ostream &os) {
    for (Operation &op : *entry.getBody()) {
      if (plan::isControl(&op))
        endStage(&op);
      llvm::TypeSwitch<Operation *>(&op)
          .Case<plan::LaunchOp, plan::GemmOp, plan::CopyOp, plan::ExternOp>([&](auto work) {
            statements += launches.markFor(work);
            print(work);
          });
    }
    const SmallVector<sym::Expr> symbols = callSymbols(entry);
    if (numControls > 0)
      statements = formatv("  switch (call->symbols[{0}]) {{\n  case INGOT_STAGE_WORKSPACE:\n"
                           "  call->workspace_bytes = {1};\n  return;\n  case 0:;\n{2}  }\n",
                           symbols.size(), spellWorkspace(entry, spell), statements)
                       .str();
    for (auto [index, symbol] : llvm::enumerate(symbols))
      os << formatv("  const int64_t {0} = call->symbols[{1}];\n", spell(symbol), index);
    os << "  char *const weights = call->weights, *const state = call->state;\n"
       << "  char *const workspace = call->workspace;\n";
    if (!entry.getOps<plan::GemmOp>().empty())
      os << "  IngotCpuGemm gemm;\n";
    os << definitions << statements;
  }

private:
  void endStage(Operation *control) {
    if (const Value buffer = bufferRead(control))
      statements += formatv("  return;\n  case {0}:\n  call->located = {1};\n",
                            stageBefore(numControls) + 1, address(buffer));
    statements += formatv("  return;\n  case {0}:;\n", stageBefore(++numControls));
  }

  /// Layers repeat their sizes, so naming each once keeps the C short and quick to compile.
  std::string size(sym::Expr expr) {
    if (expr.isConstant() || (expr.asAtom() && expr.asAtom()->isLeaf()))
      return spell(expr);
    auto [found, isNew] = names.try_emplace(expr, "n" + llvm::utostr(names.size()));
    if (isNew)
      definitions += formatv("  const int64_t {0} = {1};\n", found->second, spell(expr));
    return found->second;
  }

  void append(Arguments &arguments, ArrayRef<sym::Expr> exprs) {
    for (const sym::Expr expr : exprs)
      arguments.push_back(size(expr));
  }

  std::string list(ArrayRef<sym::Expr> exprs) {
    Arguments items;
    append(items, exprs);
    return "{" + (items.empty() ? "0" : llvm::join(items, ", ")) + "}";
  }

  std::string address(Value buffer, sym::Expr offset = 0) {
    if (auto part = buffer.getDefiningOp<plan::OffsetOp>())
      return address(part.getBuffer(), offset + part.getBytes());
    std::string base = "call->fault";
    if (auto input = buffer.getDefiningOp<plan::InputOp>()) {
      base = formatv("call->tensors[{0}]", input.getIndex());
    } else if (auto output = buffer.getDefiningOp<plan::OutputOp>()) {
      base = formatv("call->tensors[{0}]", numInputs + output.getIndex());
    } else if (auto slice = buffer.getDefiningOp<plan::SliceOp>()) {
      base = "workspace";
      offset = offset + workspace.offsetOf(slice);
    } else if (auto global = buffer.getDefiningOp<plan::GlobalOp>()) {
      const bool isState = library.states.contains(global.getGlobal());
      base = isState ? "state" : "weights";
      offset = offset + (isState ? library.states.lookup(global.getGlobal()).offset
                                 : library.variants[variant].weightOffsets.at(global.getGlobal()));
    }
    return offset == 0 ? base : base + " + " + size(offset);
  }

  void heading(StringRef label) { statements += "\n  // " + comment(label) + "\n"; }

  void call(StringRef function, ArrayRef<std::string> arguments) {
    constexpr size_t kColumns = 100;
    std::string line = indent + function.str() + "(call";
    for (const std::string &argument : arguments) {
      line += ",";
      if (line.size() + argument.size() + 3 > kColumns)
        statements += std::exchange(line, indent + "   ") + "\n";
      line += " " + argument;
    }
    statements += line + ");\n";
  }

  /// Ends a call with the counts of buffers and sizes, and then those.
  void callWith(StringRef function, Arguments arguments, ValueRange buffers,
                ArrayRef<sym::Expr> sizes) {
    arguments.append({llvm::utostr(buffers.size()), llvm::utostr(sizes.size())});
    for (const Value buffer : buffers)
      arguments.push_back(address(buffer));
    append(arguments, sizes);
    call(function, arguments);
  }

  void passMap(plan::TensorMapOp map) {
    const uint64_t swizzle = map.getSwizzleBytes();
    std::string format =
        formatv("CU_TENSOR_MAP_DATA_TYPE_{0}, CU_TENSOR_MAP_SWIZZLE_{1}, {2}, {{{3}}",
                map.getTf32() ? "TFLOAT32" : mapTypeName(*toDType(map.getElementType())),
                swizzle == 0 ? "NONE" : llvm::utostr(swizzle) + "B", map.getSizes().size(),
                llvm::make_range(map.getBox().begin(), map.getBox().end()));
    if (const std::optional<ArrayRef<int64_t>> im2col = map.getIm2col())
      format += formatv(", {{{0}}", llvm::make_range(im2col->begin(), im2col->end()));
    Arguments arguments = {constants.mapFormats.addressOf(format),
                           address(map.getBuffer(), map.getByteOffset())};
    append(arguments, map.getSizes());
    append(arguments, map.getByteStrides());
    call("ingot_cuda_pass_map", arguments);
  }

  void print(plan::LaunchOp launch) {
    const auto *function =
        library.functions.find({variant, launch.getKernel(), launch.getScheduleName()});
    const size_t index = function - library.functions.begin();
    const plan::CandidateAttr candidate = launch.getCandidateAttr();
    if (!candidate || candidate.getIndex() == 0)
      heading(launch.getLabel());
    if (auto tasks = dyn_cast<plan::TasksAttr>(launch.getSchedule()))
      return callWith("ingot_host_launch",
                      {launch.getKernel().str(), size(tasks.getCount()), size(tasks.getGrain())},
                      launch.getArguments(), launch.getSizes());
    if (!launch.isAlternative())
      return printCudaLaunch(launch, index);

    if (candidate.getIndex() == 0)
      statements += formatv("  switch (ingot_cuda_choose(call, {0})) {{\n  default:",
                            function->second.choice);
    else
      statements += formatv("  case {0}:", function->second.schedule);
    statements += " // " + comment(candidate.getSchedule()) + "\n";
    indent = "    ";
    printCudaLaunch(launch, index);
    indent = "  ";
    statements += candidate.getIndex() + 1 < candidate.getCount() ? "    break;\n" : "  }\n";
  }

  void printCudaLaunch(plan::LaunchOp launch, size_t function) {
    const auto grid = cast<plan::GridAttr>(launch.getSchedule());
    Arguments arguments = {constants.kernels.addressOf(
        formatv(".function = {0}, .threads = {1}, .shared_bytes = {2},\n"
                "    .cluster = {3}, .blocks_per_processor = {4}",
                function, grid.getThreads(), grid.getSharedBytes(), grid.getCluster(),
                grid.getBlocksPerProcessor()))};
    append(arguments, grid.getBlocks());
    call("ingot_cuda_launch", arguments);

    SmallVector<Value> buffers;
    for (const Value argument : launch.getArguments()) {
      auto map = argument.getDefiningOp<plan::TensorMapOp>();
      if (!map) {
        buffers.push_back(argument);
        continue;
      }
      if (!buffers.empty())
        callWith("ingot_cuda_pass", {}, std::exchange(buffers, {}), {});
      passMap(map);
    }
    if (!buffers.empty() || !launch.getSizes().empty())
      callWith("ingot_cuda_pass", {}, buffers, launch.getSizes());
  }

  std::string matrix(Value buffer, plan::MatrixAttr layout, std::optional<Encoding> encoding = {}) {
    const DType dtype = *toDType(layout.getElementType());
    const ArrayRef<sym::Expr> strides = layout.getStrides();
    Arguments fields = {address(buffer, layout.getOffset() * byteSize(dtype)),
                        "INGOT_CPU_" + (encoding ? "PACKED_" + nameOf(*encoding).upper()
                                                 : cpuTypeName(dtype).str())};
    append(fields, strides.take_back(2));
    fields.push_back(list(strides.drop_back(2)));
    return "{" + llvm::join(fields, ", ") + "}";
  }

  void print(plan::GemmOp gemm) {
    heading(gemm.getLabel());
    const ArrayRef<sym::Expr> batch = gemm.getShape().drop_back(3);
    Arguments shape;
    append(shape, gemm.getShape().take_back(3));
    shape.append({llvm::utostr(batch.size()), list(batch)});
    const std::string a = matrix(gemm.getA(), gemm.getALayout());
    const std::string b = matrix(gemm.getB(), gemm.getBLayout(), encodingOf(gemm));
    statements += formatv("  gemm = (IngotCpuGemm){{{0},\n      {1},\n      {2}};\n",
                          llvm::join(shape, ", "), a, b);
    callWith("ingot_host_gemm", {"&gemm", gemm.getEpilogue().str()}, gemm.getArguments(),
             gemm.getSizes());
  }

  void print(plan::CopyOp copy) {
    heading("copy");
    call(library.isCuda() ? "ingot_cuda_copy" : "ingot_host_copy",
         {address(copy.getTarget()), address(copy.getSource()), size(copy.getBytes())});
  }

  void print(plan::ExternOp external) {
    statements += printExternal(
        external, library.isCuda(), [&](Value buffer) { return address(buffer); },
        [&](sym::Expr expr) { return size(expr); });
  }

  const Library &library;
  const size_t variant;
  plan::EntryOp entry;
  Speller &spell;
  Constants &constants;
  const Workspace workspace;
  const Launches launches;
  const size_t numInputs;
  size_t numControls = 0;
  std::string indent = "  ";
  DenseMap<sym::Expr, std::string> names;
  std::string definitions, statements;
};

bool isPrintable(const Library &library, Operation &op) {
  if (auto launch = dyn_cast<plan::LaunchOp>(op))
    return isa<plan::GridAttr>(launch.getSchedule()) == library.isCuda();
  return !isa<plan::AllocOp>(op) && !(isa<plan::GemmOp>(op) && library.isCuda());
}

} // namespace

llvm::Error printBody(const Library &library, size_t variant, plan::EntryOp entry, Speller &spell,
                      Constants &constants, raw_ostream &os) {
  for (Operation &op : *entry.getBody())
    if (!isPrintable(library, op))
      return makeError(Fault::Unsupported, "internal error: a finished plan for " + library.target +
                                               " cannot hold this " + op.getName().getStringRef());
  for (const plan::ExternOp call : entry.getOps<plan::ExternOp>())
    if (llvm::Error error = checkStrings(call))
      return error;
  BodyPrinter(library, variant, entry, spell, constants).print(os);
  return llvm::Error::success();
}

} // namespace ingot::shim
