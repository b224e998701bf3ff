// Inputs for timing or checking a library when the user gives none.

#include "Session.h"

#include "ingot/TensorFile/Elements.h"

#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace llvm;

namespace ingot::cli {
namespace {

/// Floats are random, since a GPU draws less power and runs faster on zeros. Integers are 0, which
/// is a valid index into anything. Booleans and integer masks are 1, or attention would skip its
/// work.
void fill(HostTensor &tensor, std::mt19937 &random) {
  size_t element = byteSize(tensor.dtype);
  if (!isFloat(tensor.dtype)) {
    bool ones = tensor.dtype == DType::Bool || StringRef(tensor.name).contains("mask");
    for (size_t at = 0; at < tensor.bytes.size(); at += element)
      tensor.bytes[at] = ones;
    return;
  }
  std::normal_distribution<double> normal;
  std::vector<uint64_t> samples(4096);
  for (uint64_t &sample : samples)
    sample = roundToBits(normal(random), tensor.dtype);
  for (size_t at = 0; at < tensor.bytes.size(); at += element)
    std::memcpy(&tensor.bytes[at], &samples[random() % samples.size()], element);
}

Error applyShape(StringRef argument, MutableArrayRef<HostTensor> tensors) {
  auto [name, sizes] = argument.split('=');
  HostTensor *tensor = find_if(tensors, [&](const HostTensor &t) { return t.name == name; });
  if (tensor == tensors.end())
    return badInput("--shape: the entry point has no input '" + name + "'");
  tensor->shape.clear();
  for (StringRef size : split(sizes, 'x'))
    if (size.getAsInteger(10, tensor->shape.emplace_back()) || tensor->shape.back() < 0)
      return badInput("--shape takes NAME=SIZES, as in " + name + "=8x128, not " + argument);
  return Error::success();
}

} // namespace

Expected<std::vector<HostTensor>> Session::makeInputs(ArrayRef<std::string> shapes) const {
  std::vector<HostTensor> tensors;
  for (const ingot_tensor_info *info : inputInfos())
    tensors.push_back({info->name, dtypeOf(*info), {info->shape, info->shape + info->ndim}});
  for (StringRef argument : shapes)
    if (Error error = applyShape(argument, tensors))
      return error;
  std::mt19937 random;
  for (HostTensor &tensor : tensors) {
    if (is_contained(tensor.shape, -1))
      return badInput("the shape of '" + tensor.name + "' is dynamic: give it with --shape " +
                      tensor.name + "=SIZES, or give tensors with --input");
    std::optional<int64_t> bytes = tensorBytes(tensor.dtype, tensor.shape);
    if (!bytes)
      return badInput("--shape: '" + tensor.name + "' would have more bytes than fit in 63 bits");
    tensor.bytes.resize(*bytes);
    fill(tensor, random);
  }
  return tensors;
}

} // namespace ingot::cli
