// Wraps printed statements into a kernel, around one of the main loops.

#include "ingot/Target/CUDA/Emit.h"

#include "Printer.h"

#include "ingot/Dialect/Prim/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using ingot::sym::Expr;
using llvm::formatv;

namespace ingot::cuda {
namespace {

/// The operations of the same block that `op`, or anything inside it, uses.
SetVector<Operation *> sourcesOf(Operation *op) {
  SetVector<Operation *> sources;
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (Operation *source = operand.getDefiningOp();
          source && source->getBlock() == op->getBlock())
        sources.insert(source);
  });
  return sources;
}

template <class Op>
bool contains(Operation *op) {
  return op->walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
}

/// Whether `argument` is an operand of `op`, or of anything inside it.
bool uses(Operation *op, Value argument) {
  return llvm::any_of(argument.getUsers(), [&](Operation *user) { return op->isAncestor(user); });
}

/// The operations of `block` that depend on any of `arguments`, or that store.
DenseSet<Operation *> dependentsOf(Block &block, ValueRange arguments) {
  DenseSet<Operation *> dependents;
  for (Operation &op : block)
    if (llvm::any_of(arguments, [&](Value argument) { return uses(&op, argument); }) ||
        contains<kernel::StoreOp>(&op) || llvm::any_of(sourcesOf(&op), [&](Operation *source) {
          return dependents.contains(source);
        }))
      dependents.insert(&op);
  return dependents;
}

std::string list(ArrayRef<Expr> exprs) {
  return "[" + llvm::join(llvm::map_range(exprs, [](Expr e) { return e.str(); }), ", ") + "]";
}

/// For each element, roughly.
int instructionsOf(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace(), name = op->getName().stripDialect();
  if ((dialect != "arith" && dialect != "math") || name == "constant" || name == "negf")
    return 0;
  auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
  if (flags && flags.getValue() == arith::FastMathFlags::afn)
    return name == "erf" ? 6 : name == "divf" ? 4 : 2;
  return name == "divf" ? 10 : dialect == "math" && name != "fma" && name != "absf" ? 16 : 1;
}

class KernelEmitter {
public:
  KernelEmitter(kernel::FuncOp kernel, Target target)
      : kernel(kernel), gpu(describe(target)), name(kernel.getSymName()) {}

  /// Prints the parts that all candidates share.
  std::vector<Candidate> findCandidates() {
    Operation *loop = kernel::getMainLoop(kernel);
    if (auto gemm = dyn_cast<kernel::GemmOp>(loop))
      return emitGemm(gemm);
    if (auto attention = dyn_cast<kernel::AttentionOp>(loop))
      return emitAttention(attention);
    return {emitParallel(cast<kernel::ParallelOp>(loop))};
  }

  KernelSource emit(const Candidate &main) {
    SmallVector<std::string> parameters = bufferDeclarations();
    for (const TensorMapSpec &map : main.launch.tensorMaps)
      parameters.push_back("const __grid_constant__ TensorMap " + map.name);
    parameters.append(symbolDeclarations());

    std::string text = "#include \"Math.cuh\"\n";
    if (!main.header.empty())
      text += formatv("#include \"{0}\" // {1}\n", main.header, main.name);
    text +=
        formatv("\n{0}extern \"C\" __global__ __launch_bounds__({1}, {2}) void {3}(\n    {4}) {{\n",
                functor, main.launch.threads, main.minBlocksPerProcessor, name,
                llvm::join(parameters, ",\n    "));
    return {name, text + instances + StringRef(main.call).rtrim().str() + "\n}\n", main.launch,
            main.name, key};
  }

private:
  bool isWeight(Value buffer) {
    return llvm::is_contained(kernel.getConstants(), cast<BlockArgument>(buffer).getArgNumber());
  }

  SmallVector<std::string> bufferDeclarations() {
    return llvm::map_to_vector(kernel.getBody()->getArguments(), [&](BlockArgument buffer) {
      bool stored = llvm::any_of(buffer.getUsers(), [&](Operation *user) {
        auto attention = dyn_cast<kernel::AttentionOp>(user);
        return isa<kernel::StoreOp>(user) ||
               (attention && (attention.getOut() == buffer ||
                              (attention.getStatistics() == buffer && !attention.getGradient())));
      });
      // Loads through `const __restrict__` may move above the wait for the previous kernel.
      return formatv("{0}{1} *{2}{3}", stored ? "" : "const ",
                     spell(cast<kernel::BufferType>(buffer.getType()).getElementType()),
                     isWeight(buffer) ? "__restrict__ " : "", bufferName(buffer.getArgNumber()))
          .str();
    });
  }

  SmallVector<std::string> symbolDeclarations() {
    return llvm::map_to_vector(kernel.getSymbols(),
                               [](Expr symbol) { return "i64 " + spell(symbol); });
  }

  /// Defines a struct that has the kernel's parameters and `members`, and makes `variable` of it.
  void addFunctor(StringRef variable, StringRef members) {
    std::string type = (name + "_" + variable).str();
    SmallVector<std::string> values;
    functor += "struct " + type + " {\n";
    for (const std::string &field :
         llvm::concat<const std::string>(bufferDeclarations(), symbolDeclarations())) {
      functor += "  " + field + ";\n";
      values.push_back(field.substr(field.find_last_of(" *") + 1));
    }
    functor += "\n" + members.str() + "};\n\n";
    instances += formatv("  const {0} {1}{{{2}};\n", type, variable, llvm::join(values, ", "));
  }

  Strided strided(Value buffer, DType dtype, ArrayRef<Expr> layout) {
    return {bufferName(cast<BlockArgument>(buffer).getArgNumber()), dtype, layout.back(),
            sym::Shape(layout.drop_back()), isWeight(buffer)};
  }

  Candidate emitParallel(kernel::ParallelOp loop) {
    Candidate main;
    auto team = static_cast<int>(loop.getTeam());
    // Smaller blocks spread a small launch over more processors.
    bool small = loop.getCount().range().max < 256 * 256 / team;
    main.launch.threads = team > 32 ? team : small ? 128 : 256;
    int perBlock = main.launch.threads / team;
    main.launch.grid[0] = sym::ceilDiv(loop.getCount(), perBlock);

    llvm::raw_string_ostream os(main.call);
    Printer printer(kernel, os);
    Block &body = loop.getBody().front();
    printer.line() << "awaitPreviousKernel();\n";
    printer.line() << "releaseNextKernel();\n";
    printer.line() << formatv("const {0} = {1} * {2} + threadIdx.x / {3};\n",
                              printer.declareIndex(body.getArgument(0), "task", loop.getCount()),
                              fitsInt(loop.getCount()) ? "blockIdx.x" : "i64(blockIdx.x)", perBlock,
                              team);
    if (team > 1)
      printer.line() << formatv("const {0} = threadIdx.x % {1};\n",
                                printer.declareIndex(body.getArgument(1), "member", team), team);
    if (!sym::provablyMultiple(loop.getCount(), perBlock))
      printer.line() << "if (task >= " << spell(loop.getCount()) << ")\n    return;\n";
    printer.printBody(body);
    return main;
  }

  /// Prints `roots` and what they use, in order, short of what `known` holds.
  static void printSlice(Printer &printer, Block &block, ArrayRef<Operation *> roots,
                         ArrayRef<Operation *> known) {
    SetVector<Operation *> needed(roots.begin(), roots.end());
    for (size_t i = 0; i < needed.size(); ++i)
      for (Operation *source : sourcesOf(needed[i]))
        if (!llvm::is_contained(known, source))
          needed.insert(source);
    for (Operation &op : block)
      if (needed.contains(&op))
        printer.print(&op);
  }

  /// The loads that need no sum go in `fetch`, and the rest in `finish`.
  std::string printEpilogue(Block &body, const GemmProblem &problem) {
    ValueRange sums = body.getArguments().drop_front(3);
    DenseSet<Operation *> late = dependentsOf(body, sums);
    SmallVector<Operation *> loads, stores;
    for (Operation &op : body) {
      if (contains<kernel::StoreOp>(&op))
        stores.push_back(&op);
      else if (contains<kernel::LoadOp>(&op) && !late.contains(&op))
        loads.push_back(&op);
    }

    std::string text;
    llvm::raw_string_ostream os(text);
    Printer printer(kernel, os);
    printer.depth = 2;
    std::string place =
        printer.declareIndex(body.getArgument(0), "batch", sym::product(problem.batch)) + ", " +
        printer.declareIndex(body.getArgument(1), "m", problem.m) + ", " +
        printer.declareIndex(body.getArgument(2), "n", problem.n);
    os << "  struct Fetched {\n";
    for (auto [i, load] : llvm::enumerate(loads))
      printer.line() << spell(load->getResult(0).getType()) << " value" << i << ";\n";
    os << "  };\n\n  INLINE Fetched fetch(" << place << ") const {\n";
    printSlice(printer, body, loads, {});
    printer.line() << "return {";
    llvm::interleaveComma(loads, os,
                          [&](Operation *load) { os << printer.operand(load->getResult(0)); });

    os << "};\n  }\n\n  INLINE void finish(" << place << ", const Fetched &fetched";
    for (auto [i, sum] : llvm::enumerate(sums)) {
      os << formatv(", Vec<{0}, {1}> sums{2}", spell(getElementTypeOrSelf(sum)), problem.width, i);
      printer.setName(sum, formatv("sums{0}{1}", i, problem.width == 1 ? "[0]" : ""));
    }
    os << ") const {\n";
    for (auto [i, load] : llvm::enumerate(loads))
      printer.setName(load->getResult(0), formatv("fetched.value{0}", i));
    printSlice(printer, body, stores, loads);
    os << "  }\n";
    return text;
  }

  static void weighEpilogue(Block &body, GemmProblem &problem) {
    DenseSet<Operation *> byRow = dependentsOf(body, body.getArgument(1));
    DenseSet<Operation *> byColumn = dependentsOf(body, body.getArgument(2));
    auto dtypeIn = [](Value value) {
      return toDType(getElementTypeOrSelf(value)).value_or(DType::I64);
    };
    int runs = problem.paired ? 2 : 1;
    int64_t fetched = 0, stored = 0, instructions = 0;
    for (auto load : body.getOps<kernel::LoadOp>())
      if (byRow.contains(load) && byColumn.contains(load))
        fetched += byteSize(dtypeIn(load));
    body.walk([&](Operation *op) {
      if (auto store = dyn_cast<kernel::StoreOp>(op)) {
        stored += byteSize(dtypeIn(store.getValue()));
        problem.roundable &= dtypeIn(store.getValue()) == problem.a.dtype;
      }
      if (op->getNumResults() == 1 &&
          (problem.width == 1 || isa<VectorType>(op->getResult(0).getType())))
        instructions += instructionsOf(op);
    });
    // Of the branches that divide the columns among them, one runs.
    int64_t branches = llvm::count_if(
        body, [](Operation &op) { return op.getNumRegions() > 0 && op.getNumResults() == 0; });
    int64_t shares = runs * std::max<int64_t>(branches, 1);
    problem.fetchedBytes = static_cast<int>(fetched / runs);
    problem.storedBytes = static_cast<int>(std::max<int64_t>(stored / shares, 1));
    problem.epilogueCost = static_cast<int>(instructions / shares);
  }

  std::string printPrologue(Block &body) {
    std::string text;
    llvm::raw_string_ostream os(text);
    Printer printer(kernel, os);
    printer.depth = 2;
    printer.setName(body.getArgument(2), "a");
    os << formatv("  INLINE void operator()({0}, {1}, {2} *a) const {{\n",
                  printer.declareIndex(body.getArgument(0), "row", 0),
                  printer.declareIndex(body.getArgument(1), "member", 0),
                  spell(cast<kernel::BufferType>(body.getArgument(2).getType()).getElementType()));
    printer.printBody(body);
    return text + "  }\n";
  }

  std::vector<Candidate> emitGemm(kernel::GemmOp gemm) {
    ArrayRef<Expr> sizes = gemm.getSizes(), matrix = sizes.take_back(3);
    DType dtype = toDType(gemm.getDtype()).value_or(DType::F32);
    GemmProblem problem{sym::Shape(sizes.drop_back(3)),
                        matrix[0],
                        matrix[1],
                        matrix[2],
                        gemm.getLhs() ? strided(gemm.getLhs(), dtype, gemm.getLhsLayout())
                                      : Strided{"", dtype, 0, {matrix[2], 1}},
                        strided(gemm.getRhs(), dtype, gemm.getRhsLayout()),
                        static_cast<int>(gemm.getWidth()),
                        gemm.getPaired()};
    // Buffers are declared without a sign.
    if (dtype == DType::U8)
      for (Strided *operand : {&problem.a, &problem.b})
        operand->pointer = "reinterpret_cast<const u8 *>(" + operand->pointer + ")";
    Block &body = gemm.getEpilogue().front();
    weighEpilogue(body, problem);
    problem.tf32 = dtype == DType::F32 && kernel->getParentOp()->hasAttr(kTf32Attribute);
    problem.prologue = !gemm.getLhs();
    problem.encoding = encodingOf(gemm);
    if (std::optional<uint64_t> groups = gemm.getGroups())
      problem.groups = {strided(gemm.getEnds(), DType::I32, Expr(0)).pointer,
                        static_cast<int64_t>(*groups)};
    if (std::optional<ArrayRef<Expr>> list = gemm.getPatches()) {
      auto pair = [&](size_t at) {
        return SmallVector<int64_t, 2>{(*list)[at].offset(), (*list)[at + 1].offset()};
      };
      problem.patches = {(*list)[0],
                         (*list)[1],
                         sym::Shape(list->slice(2, 2)),
                         sym::Shape(list->slice(4, 2)),
                         pair(6),
                         pair(8),
                         pair(10),
                         pair(12),
                         list->size() > 14 ? list->back().offset() : 1};
    }
    if (problem.prologue)
      addFunctor("prologue", printPrologue(gemm.getPrologue().front()));
    addFunctor("epilogue", printEpilogue(body, problem));
    key = formatv(
        "gemm {0} {1} a={2} b={3} epilogue={4}/{5}/{6}", dtypeName(dtype), list(sizes),
        problem.prologue ? "prologue" : list(gemm.getPatches().value_or(gemm.getLhsLayout())),
        list(gemm.getRhsLayout()), problem.fetchedBytes, problem.storedBytes, problem.epilogueCost);
    key += std::string(problem.paired ? " paired" : "") + (problem.tf32 ? " tf32" : "") +
           (problem.roundable ? "" : " unrounded");
    if (problem.encoding)
      key += " " + nameOf(*problem.encoding).str();
    return gemmCandidates(problem, gpu);
  }

  std::vector<Candidate> emitAttention(kernel::AttentionOp op) {
    ArrayRef<Expr> size = op.getSizes();
    DType dtype = toDType(op.getOut().getType().getElementType()).value_or(DType::F32);
    sym::Shape out = sym::rowMajorStrides({size[0], size[3], size[1], size[6]});
    AttentionProblem problem{size[0],
                             size[1],
                             size[2],
                             size[3],
                             size[4],
                             size[5],
                             size[6],
                             strided(op.getQuery(), dtype, op.getQueryLayout()),
                             strided(op.getKey(), dtype, op.getKeyLayout()),
                             strided(op.getValue(), dtype, op.getValueLayout()),
                             strided(op.getOut(), dtype, {out[0], out[2], out[1], out[3], 0}),
                             op.getScale().convertToDouble(),
                             op.getCausal(),
                             !op.getMask().empty()};
    key = formatv("attention {0} {1}{2}", dtypeName(dtype), list(size),
                  op.getCausal() ? " causal" : "");
    problem.nanIfHidden = op.getNanIfHidden();
    problem.fills = op.getFills();
    if (op.getStatistics())
      problem.statistics = strided(op.getStatistics(), DType::F32, Expr(0)).pointer;
    if (std::optional<ArrayRef<Expr>> layout = op.getGradientLayout()) {
      problem.gradient = {strided(op.getGradient(), dtype, *layout),
                          strided(op.getDeltas(), DType::F32, Expr(0)).pointer, op.getOfQuery(),
                          op.getOfKeys()};
      key +=
          std::string(" gradient=") + (op.getOfQuery() ? "q" : "") + (op.getOfKeys() ? "kv" : "");
    }
    if (std::optional<ArrayRef<Expr>> layout = op.getCellsLayout())
      problem.cells = strided(op.getCells(), DType::U8, *layout);
    if (!problem.masked)
      return attentionCandidates(problem, gpu);

    Block &body = op.getMask().front();
    problem.maskVariesByHead = !body.getArgument(1).use_empty();
    problem.maskVariesByQuery = !body.getArgument(2).use_empty();
    std::string text;
    llvm::raw_string_ostream os(text);
    Printer printer(kernel, os);
    printer.depth = 2;
    os << "  INLINE f32 operator()(";
    constexpr std::array<StringRef, 4> axes{"batch", "head", "query", "key"};
    llvm::interleaveComma(body.getArguments(), os, [&](BlockArgument index) {
      os << printer.declareIndex(index, axes[index.getArgNumber()], 0);
    });
    os << ") const {\n";
    printer.printBody(body);
    printer.line() << "return " << printer.operand(body.getTerminator()->getOperand(0))
                   << ";\n  }\n";
    addFunctor("mask", text);
    key += std::string(" mask=keys") + (problem.maskVariesByQuery ? ",queries" : "") +
           (problem.maskVariesByHead ? ",heads" : "");
    return attentionCandidates(problem, gpu);
  }

  kernel::FuncOp kernel;
  Gpu gpu;
  std::string name;
  std::string functor;   ///< The definitions of generated functors
  std::string instances; ///< The statements that make them
  std::string key;
};

} // namespace

KernelSource emitKernel(kernel::FuncOp kernel, Target target) {
  KernelEmitter emitter(kernel, target);
  std::vector<Candidate> candidates = emitter.findCandidates();
  auto wanted = kernel->getAttrOfType<StringAttr>(kScheduleAttribute);
  auto chosen =
      llvm::find_if(candidates, [&](const Candidate &c) { return wanted && wanted == c.name; });
  return emitter.emit(chosen == candidates.end() ? candidates.front() : *chosen);
}

std::vector<KernelSource> emitCandidates(kernel::FuncOp kernel, Target target) {
  KernelEmitter emitter(kernel, target);
  // A tuner compiles and times each. Beyond the first few, only a family's best is worth that.
  constexpr size_t kLeaders = 12;
  std::vector<KernelSource> sources;
  llvm::StringSet<> families;
  for (const Candidate &candidate : emitter.findCandidates())
    if (families.insert(candidate.header).second || sources.size() < kLeaders)
      sources.push_back(emitter.emit(candidate));
  return sources;
}

SmallVector<std::string> listSchedules(kernel::FuncOp kernel, Target target) {
  return llvm::map_to_vector(KernelEmitter(kernel, target).findCandidates(),
                             [](const Candidate &candidate) { return candidate.name; });
}

} // namespace ingot::cuda
