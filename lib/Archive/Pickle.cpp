// Weights as torch 2.6 to 2.8 save them.

#include "Pickle.h"

#include "Errors.h"
#include "Limits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <deque>
#include <map>

using namespace llvm;

namespace ingot::archive {
namespace {

struct Object {
  /// A Tag is a storage class or a dtype. From OrderedDict on, these are the functions to call.
  enum Kind {
    Other,
    Integer,
    String,
    Sequence,
    Dictionary,
    Storage,
    Tag,
    Tensor,
    MetaTensor,
    FakeTensor,
    OrderedDict,
    Encode,
    RebuildParameter,
    RebuildTensor,
    RebuildMetaTensor,
    RebuildFakeTensor,
  } kind = Other;
  int64_t integer = 0;
  /// A string, or the dtype that a tag names.
  StringRef text = {};
  /// A dictionary alternates keys and values. A storage holds its class and its key, and a tensor
  /// the tuple of arguments that it is rebuilt from.
  std::vector<Object *> items = {};
};

Error malformed() { return damaged("its pickled weights are malformed"); }

// The opcodes of Python's pickletools, as far as torch.save uses them.
enum Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  ShortBinUnicode = 0x8c,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

class Unpickler {
public:
  explicit Unpickler(StringRef pickle) : rest(pickle) {}

  Expected<const Object *> run() {
    for (uint64_t count = 0; intact; ++count) {
      if (count == kMaxPickleOpcodes)
        return pastLimit("its pickled weights have more than " + Twine(count) + " opcodes");
      auto opcode = static_cast<uint8_t>(number(1));
      if (opcode == Stop)
        return pop();
      if (Error error = step(opcode))
        return error;
    }
    return malformed();
  }

private:
  Error step(uint8_t opcode);
  Error pushGlobal(StringRef module, StringRef name);
  Error reduce();

  StringRef take(size_t count) {
    intact &= count <= rest.size();
    StringRef taken = rest.take_front(count);
    rest = rest.substr(count);
    return taken;
  }
  StringRef takeLine() { return take(std::min(rest.find('\n'), rest.size()) + 1).rtrim('\n'); }
  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    for (char byte : reverse(take(bytes)))
      value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  void push(Object object) { stack.push_back(&objects.emplace_back(std::move(object))); }
  void pushInteger(int64_t value) { push({Object::Integer, value}); }
  Object *top() {
    intact &= !stack.empty();
    return stack.empty() ? &placeholder : stack.back();
  }
  Object *pop() {
    Object *popped = top();
    if (!stack.empty())
      stack.pop_back();
    return popped;
  }
  std::vector<Object *> popMany(size_t count) {
    if (count > stack.size()) {
      intact = false;
      return {&placeholder};
    }
    std::vector<Object *> popped(stack.end() - static_cast<ptrdiff_t>(count), stack.end());
    stack.resize(stack.size() - count);
    return popped;
  }
  std::vector<Object *> popToMark() {
    intact &= !marks.empty();
    return popMany(marks.empty() ? 0 : stack.size() - marks.pop_back_val());
  }
  void extendTop(const std::vector<Object *> &items) {
    intact &= is_contained({Object::Sequence, Object::Dictionary}, top()->kind);
    append_range(top()->items, items);
  }

  StringRef rest;
  bool intact = true;
  Object placeholder;
  std::deque<Object> objects;
  std::vector<Object *> stack;
  SmallVector<size_t> marks;
  std::map<uint64_t, Object *> memo;
};

Error Unpickler::step(uint8_t opcode) {
  switch (opcode) {
  case Proto:
  case Frame:
    take(opcode == Proto ? 1 : 8);
    break;
  case Mark:
    marks.push_back(stack.size());
    break;
  case BinFloat:
    take(8);
    [[fallthrough]];
  case None:
  case NewTrue:
  case NewFalse:
    push({});
    break;
  case BinInt1:
  case BinInt2:
    pushInteger(static_cast<int64_t>(number(opcode == BinInt1 ? 1 : 2)));
    break;
  case BinInt:
  case Long1: {
    size_t bytes = opcode == BinInt ? 4 : number(1);
    intact &= bytes <= 8;
    pushInteger(SignExtend64(number(bytes), std::clamp<size_t>(bytes, 1, 8) * 8));
    break;
  }
  case BinUnicode:
  case ShortBinUnicode:
    push({Object::String, 0, take(number(opcode == BinUnicode ? 4 : 1))});
    break;
  case EmptyDict:
    push({Object::Dictionary});
    break;
  case EmptyList:
  case EmptyTuple:
    push({Object::Sequence});
    break;
  case Tuple:
    push({Object::Sequence, 0, "", popToMark()});
    break;
  case Tuple1:
  case Tuple2:
  case Tuple3:
    push({Object::Sequence, 0, "", popMany(opcode - Tuple1 + 1)});
    break;
  case Append:
  case SetItem:
    extendTop(popMany(opcode == Append ? 1 : 2));
    break;
  case Appends:
  case SetItems:
    extendTop(popToMark());
    break;
  case BinPut:
  case LongBinPut:
    memo[number(opcode == BinPut ? 1 : 4)] = top();
    break;
  case Memoize:
    memo.emplace(memo.size(), top());
    break;
  case BinGet:
  case LongBinGet: {
    auto found = memo.find(number(opcode == BinGet ? 1 : 4));
    intact &= found != memo.end();
    stack.push_back(intact ? found->second : &placeholder);
    break;
  }
  case Global: {
    StringRef module = takeLine();
    return pushGlobal(module, takeLine());
  }
  case StackGlobal: {
    const Object *name = pop();
    return pushGlobal(pop()->text, name->text);
  }
  case BinPersId: {
    // ("storage", type, key, device, length)
    const Object *id = pop();
    intact &= id->items.size() == 5;
    if (intact)
      push({Object::Storage, 0, "", {id->items[1], id->items[2]}});
    break;
  }
  case Reduce:
    return reduce();
  case Build:
    // A state_dict's `_metadata`, which says nothing about its tensors.
    pop();
    break;
  default:
    if (intact)
      return unsupported("pickles its weights with opcode 0x" + utohexstr(opcode) +
                         ", which plain tensors do not need");
  }
  return Error::success();
}

/// "float32" for FloatStorage and for float32, and empty for any other name in `torch`.
StringRef dtypeNamed(StringRef name) {
  for (StringRef stem : {"bool", "bfloat", "complex", "float", "int", "uint"})
    if (StringRef bits = name; bits.consume_front(stem) && (bits.empty() || isDigit(bits.front())))
      return name;
  return StringSwitch<StringRef>(name)
      .Case("BoolStorage", "bool")
      .Case("ByteStorage", "uint8")
      .Case("CharStorage", "int8")
      .Case("ShortStorage", "int16")
      .Case("IntStorage", "int32")
      .Case("LongStorage", "int64")
      .Case("HalfStorage", "float16")
      .Case("BFloat16Storage", "bfloat16")
      .Case("FloatStorage", "float32")
      .Case("DoubleStorage", "float64")
      .Case("ComplexFloatStorage", "complex64")
      .Case("ComplexDoubleStorage", "complex128")
      .Default("");
}

Error Unpickler::pushGlobal(StringRef module, StringRef name) {
  static constexpr std::tuple<StringRef, StringRef, Object::Kind> allowed[] = {
      {"_codecs", "encode", Object::Encode},
      {"collections", "OrderedDict", Object::OrderedDict},
      {"torch._export.serde.serialize", "_reconstruct_fake_tensor", Object::RebuildFakeTensor},
      {"torch._utils", "_rebuild_meta_tensor_no_storage", Object::RebuildMetaTensor},
      {"torch._utils", "_rebuild_parameter", Object::RebuildParameter},
      {"torch._utils", "_rebuild_parameter_with_state", Object::RebuildParameter},
      {"torch._utils", "_rebuild_tensor_v2", Object::RebuildTensor},
      {"torch._utils", "_rebuild_tensor_v3", Object::RebuildTensor},
      {"torch.storage", "UntypedStorage", Object::Tag}};
  const auto *found = find_if(allowed, [&](const auto &row) {
    return std::get<0>(row) == module && std::get<1>(row) == name;
  });
  if (found != std::end(allowed))
    push({std::get<Object::Kind>(*found)});
  else if (module == "torch" && !dtypeNamed(name).empty())
    push({Object::Tag, 0, dtypeNamed(name)});
  else if (intact)
    return unsupported("pickles its weights with " + module.take_front(kMaxNameBytes) + "." +
                       name.take_front(kMaxNameBytes) +
                       ". Only plain tensors are read, and no pickled code is run");
  return Error::success();
}

Error Unpickler::reduce() {
  Object *arguments = pop();
  const Object::Kind function = pop()->kind;
  if (arguments->kind != Object::Sequence ||
      arguments->items.empty() != (function == Object::OrderedDict))
    return malformed();
  switch (function) {
  case Object::OrderedDict:
    push({Object::Dictionary});
    break;
  case Object::Encode: // How the protocol of torch.save writes bytes.
  case Object::RebuildParameter:
    stack.push_back(arguments->items[0]);
    break;
  case Object::RebuildTensor:
    push({Object::Tensor, 0, "", {arguments}});
    break;
  case Object::RebuildMetaTensor:
    push({Object::MetaTensor, 0, "", {arguments}});
    break;
  case Object::RebuildFakeTensor:
    push({Object::FakeTensor, 0, "", {arguments}});
    break;
  default:
    return malformed();
  }
  return Error::success();
}

bool beginsWith(ArrayRef<Object *> objects, ArrayRef<Object::Kind> kinds) {
  return equal(objects.take_front(kinds.size()), kinds,
               [](const Object *object, Object::Kind kind) { return object->kind == kind; });
}

Error readAxes(StringRef name, const Object &sequence, SmallVector<int64_t> &axes) {
  if (sequence.items.size() > kMaxRank)
    return pastLimit("'" + name + "' has more than " + Twine(kMaxRank) + " axes");
  for (const Object *item : sequence.items) {
    if (item->kind != Object::Integer)
      return malformed();
    axes.push_back(item->integer);
  }
  return Error::success();
}

Error readTensor(const Object &value, PickledTensor &tensor) {
  using enum Object::Kind;
  ArrayRef<Object *> arguments = value.items[0]->items;
  if (value.kind == FakeTensor) {
    tensor.fakeMeta = arguments[0]->text;
    return tensor.fakeMeta.empty() ? malformed() : Error::success();
  }
  if (value.kind == MetaTensor && beginsWith(arguments, {Tag, Sequence, Sequence})) {
    tensor.dtype = arguments[0]->text;
    arguments = arguments.drop_front();
  } else if (beginsWith(arguments, {Storage, Integer, Sequence, Sequence}) &&
             beginsWith(arguments[0]->items, {Tag, String})) {
    tensor.dtype = arguments[0]->items[0]->text;
    tensor.storage = arguments[0]->items[1]->text;
    tensor.offset = arguments[1]->integer;
    // After requires_grad and the hooks come a dtype, in version 3, and perhaps some flags.
    for (const Object *extra : arguments.take_front(8).drop_front(4)) {
      if (extra->kind == Tag)
        tensor.dtype = extra->text;
      if (extra->kind == Dictionary && !extra->items.empty())
        return unsupported("saves '" + tensor.name + "' as a negated or conjugated view");
    }
    arguments = arguments.drop_front(2);
  } else {
    return malformed();
  }
  if (Error error = readAxes(tensor.name, *arguments[0], tensor.sizes))
    return error;
  return readAxes(tensor.name, *arguments[1], tensor.strides);
}

} // namespace

Expected<std::vector<PickledTensor>> readPickledTensors(StringRef pickle) {
  Unpickler unpickler(pickle);
  Expected<const Object *> root = unpickler.run();
  if (!root)
    return root.takeError();
  if ((*root)->kind != Object::Dictionary)
    return damaged("its pickled weights are not a dictionary");
  ArrayRef<Object *> items = (*root)->items;
  if (items.size() / 2 > kMaxFiles)
    return pastLimit("it has more than " + Twine(kMaxFiles) + " weights");

  std::vector<PickledTensor> tensors;
  for (; items.size() >= 2; items = items.drop_front(2))
    if (is_contained({Object::Tensor, Object::MetaTensor, Object::FakeTensor}, items[1]->kind))
      if (Error error = readTensor(*items[1], tensors.emplace_back(items[0]->text)))
        return error;
  return tensors;
}

} // namespace ingot::archive
