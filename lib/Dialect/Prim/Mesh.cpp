#include "ingot/Dialect/Prim/Mesh.h"

#include "ingot/Dialect/Prim/External.h"
#include "ingot/Support/Target.h"

using namespace mlir;

namespace ingot::prim {

sym::Expr MeshAxis::rank() const {
  return size == 1 ? sym::Expr(0) : sym::Expr::symbol(("rank_" + name).str(), {0, size - 1});
}

SmallVector<MeshAxis> meshOf(ModuleOp module) {
  SmallVector<MeshAxis> mesh;
  if (const auto axes = module->getAttrOfType<ArrayAttr>(kMeshAttribute))
    for (const DictionaryAttr axis : axes.getAsRange<DictionaryAttr>())
      mesh.push_back({axis.getAs<StringAttr>("name"), axis.getAs<IntegerAttr>("size").getInt(),
                      std::ssize(mesh)});
  return mesh;
}

std::optional<Sharded> Sharded::from(Attribute attribute) {
  const auto fields = dyn_cast_or_null<DictionaryAttr>(attribute);
  if (!fields)
    return std::nullopt;
  Sharded sharded{cast<TensorType>(fields.getAs<TypeAttr>("whole").getValue())};
  for (const ExprsAttr split : fields.getAs<ArrayAttr>("splits").getAsRange<ExprsAttr>()) {
    const Sizes at = split.getValue();
    sharded.splits.push_back({at[0].offset(), {at[1].offset(), at[2], at[3], at[4].offset()}});
  }
  return sharded;
}

Attribute Sharded::toAttribute() const {
  Builder builder(whole.getContext());
  SmallVector<Attribute> list;
  for (const auto &[meshAxis, split] : splits)
    list.push_back(builder.getAttr<ExprsAttr>(
        Sizes{meshAxis, split.axis, split.period, split.chunk, split.copies}));
  return builder.getDictionaryAttr(
      {{"whole", TypeAttr::get(whole)}, {"splits", builder.getArrayAttr(list)}});
}

constexpr StringLiteral kWholeTensorsAttribute = "ingot.whole_tensors";

std::pair<TensorType, ArrayAttr> wholeOf(GlobalOp global) {
  if (const auto sharded = Sharded::from(global->getAttr(kShardAttribute)))
    return {sharded->whole, global->getAttrOfType<ArrayAttr>(kWholeTensorsAttribute)};
  return {global.getType(), global.getTensorsAttr()};
}

std::optional<SmallVector<int64_t>> findStoredAxes(Sizes storage, DictionaryAttr tensor) {
  const ArrayRef<int64_t> sizes = tensor.getAs<DenseI64ArrayAttr>("sizes");
  const ArrayRef<int64_t> strides = tensor.getAs<DenseI64ArrayAttr>("strides");
  const sym::Shape steps = sym::rowMajorStrides(storage);
  SmallVector<int64_t> axes;
  for (const auto [size, stride] : llvm::zip(sizes, strides)) {
    int64_t axis = 0;
    while (axis < std::ssize(storage) && (llvm::is_contained(axes, axis) || storage[axis] != size ||
                                          (size != 1 && steps[axis] != stride)))
      ++axis;
    if (axis == std::ssize(storage))
      return std::nullopt;
    axes.push_back(axis);
  }
  return axes.size() == storage.size() ? std::optional(axes) : std::nullopt;
}

void setParts(GlobalOp global, Sizes part, Sharded parts) {
  Builder builder(global.getContext());
  const auto [before, tensors] = wholeOf(global);
  auto tensorsFor = [&, before = before, tensors = tensors](Sizes shape) {
    SmallVector<Attribute> list;
    for (const Attribute tensor : tensors ? tensors.getValue() : ArrayRef<Attribute>()) {
      SmallVector<int64_t> sizes, strides;
      for (const auto axes = findStoredAxes(before.getShape(), cast<DictionaryAttr>(tensor));
           const int64_t axis : *axes) {
        sizes.push_back(shape[axis].offset());
        strides.push_back(sym::rowMajorStrides(shape)[axis].offset());
      }
      NamedAttrList fields(cast<DictionaryAttr>(tensor));
      fields.set("sizes", builder.getDenseI64ArrayAttr(sizes));
      fields.set("strides", builder.getDenseI64ArrayAttr(strides));
      list.push_back(builder.getDictionaryAttr(fields));
    }
    return builder.getArrayAttr(list);
  };
  parts.whole = global.getType().with(parts.whole.getShape());
  global->setAttr(kWholeTensorsAttribute, tensorsFor(parts.whole.getShape()));
  global->setAttr(kShardAttribute, parts.toAttribute());
  global.setTensorsAttr(tensorsFor(part));
  global.setType(global.getType().with(part));
}

Tensor Communicator::run(Collective kind, Tensor operand) const {
  static constexpr std::pair<StringLiteral, StringLiteral> kNamesAndRules[] = {
      {"all_reduce", "... -> ..."},
      {"all_gather", "... -> _..."},
      {"reduce_scatter", "_... -> ..."},
      {"all_to_all", "_... -> _..."}};
  const auto [name, rule] = kNamesAndRules[static_cast<int>(kind)];
  sym::Shape shape(operand.shape().drop_front(kind == Collective::ReduceScatter));
  if (kind == Collective::AllGather)
    shape.insert(shape.begin(), axis.size);

  ImplicitLocOpBuilder &builder = operand.getBuilder();
  const ArrayAttr arguments = builder.getArrayAttr(
      {getInputArgument(builder.getContext(), 0), builder.getI64IntegerAttr(axis.index)});
  // Summing in place spares the workspace a second buffer.
  const int64_t updated = kind == Collective::AllReduce ? 0 : -1;
  auto call = ExternOp::create(builder, TypeRange(operand.type().with(shape)), name,
                               (kCollectivePrefix + name).str(), operand.value(), arguments,
                               {updated}, builder.getStringAttr(rule),
                               sequence ? builder.getI64IntegerAttr((*sequence)++) : nullptr);
  call->setAttr(kCauseAttribute, builder.getStringAttr(cause));
  return operand.wrap(call.getResult(0));
}

/// The nearest type that MPI, or else NCCL, can add.
static DType summedType(Tensor tensor) {
  const DType dtype = tensor.dtype();
  if (!isFloat(dtype))
    return dtype == DType::I64 ? dtype : DType::I32;
  const bool onGpu = Target::of(tensor.getBuilder().getBlock()->getParentOp()).isGpu();
  return onGpu ? dtype : computeType(dtype);
}

// Neither library promises that a maximum keeps NaN, so only sums are left to them.
Tensor Communicator::allReduce(Tensor operand, Combiner combiner) const {
  if (combiner != Combiner::Sum)
    return reduce(combiner, run(Collective::AllGather, operand), {0});
  return run(Collective::AllReduce, operand.to(summedType(operand))).to(operand.dtype());
}

Tensor Communicator::reduceScatter(Tensor operand, Combiner combiner) const {
  if (combiner != Combiner::Sum)
    return reduce(combiner, run(Collective::AllToAll, operand), {0});
  return run(Collective::ReduceScatter, operand.to(summedType(operand))).to(operand.dtype());
}

} // namespace ingot::prim
