// Weights as torch 2.6 to 2.8 save them.

#include "Pickle.h"

#include "Errors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <deque>
#include <map>

using namespace llvm;

namespace ingot::archive {
namespace {

struct Object {
  enum Kind { Other, Integer, String, Global, Sequence, Dictionary, Storage, Tensor } kind = Other;
  int64_t integer = 0;
  /// A string, a global's dotted name or a storage's key.
  std::string text = {};
  /// A dictionary alternates keys and values. A tensor holds its storage, offset, sizes and
  /// strides, or nothing if it has no data.
  std::vector<Object *> items = {};
};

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
    while (intact) {
      auto opcode = static_cast<uint8_t>(number(1));
      if (opcode == Stop)
        return pop();
      if (Error error = step(opcode))
        return error;
    }
    return damaged("its pickled weights are malformed");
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
  Object *pop() { return popMany(1).front(); }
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
  void extendTop(const std::vector<Object *> &items) { append_range(top()->items, items); }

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
    push({Object::String, 0, take(number(opcode == BinUnicode ? 4 : 1)).str()});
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
    push({Object::Storage, 0, intact ? id->items[2]->text : ""});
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

Error Unpickler::pushGlobal(StringRef module, StringRef name) {
  static constexpr StringRef allowed[] = {"collections.OrderedDict",
                                          "torch._export.serde.serialize._reconstruct_fake_tensor",
                                          "torch._utils._rebuild_meta_tensor_no_storage",
                                          "torch._utils._rebuild_parameter",
                                          "torch._utils._rebuild_parameter_with_state",
                                          "torch._utils._rebuild_tensor_v2",
                                          "torch._utils._rebuild_tensor_v3",
                                          "torch.storage.UntypedStorage",
                                          "_codecs.encode"};
  std::string dotted = (module + "." + name).str();
  // Storage classes and dtypes are only ever arguments: `reduce` calls none of them.
  bool isTag =
      module == "torch" && (name.ends_with("Storage") || name == "bool" || name.contains("float") ||
                            name.starts_with("int") || name.starts_with("uint"));
  if (intact && !isTag && !is_contained(allowed, dotted))
    return unsupported("pickles its weights with " + dotted +
                       ". Only plain tensors are read, and no pickled code is run");
  push({Object::Global, 0, dotted});
  return Error::success();
}

Error Unpickler::reduce() {
  std::vector<Object *> arguments = pop()->items;
  StringRef function = pop()->text;
  if (function == "collections.OrderedDict")
    push({Object::Dictionary});
  else if (function.contains("._rebuild_parameter") && !arguments.empty())
    stack.push_back(arguments[0]);
  else if (function.contains("._rebuild_tensor_v") && arguments.size() >= 4)
    push({Object::Tensor, 0, "", {arguments.begin(), arguments.begin() + 4}});
  else if (function.ends_with("_no_storage") || function.ends_with("_fake_tensor"))
    push({Object::Tensor});
  else if (function == "_codecs.encode")
    push({});
  else if (intact)
    return unsupported("pickles its weights with a call of " + function +
                       ". Only plain tensors are read, and no pickled code is run");
  return Error::success();
}

SmallVector<int64_t> integersOf(const Object *sequence) {
  return to_vector(map_range(sequence->items, [](const Object *item) { return item->integer; }));
}

} // namespace

Expected<std::vector<PickledTensor>> readPickledTensors(StringRef pickle) {
  Unpickler unpickler(pickle);
  Expected<const Object *> root = unpickler.run();
  if (!root)
    return root.takeError();
  if ((*root)->kind != Object::Dictionary)
    return damaged("its pickled weights are not a dictionary");

  std::vector<PickledTensor> tensors;
  const std::vector<Object *> &items = (*root)->items;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const Object &value = *items[i + 1];
    if (value.kind != Object::Tensor)
      continue;
    PickledTensor &tensor = tensors.emplace_back();
    tensor.name = items[i]->text;
    if (value.items.size() < 4)
      continue;
    tensor.storage = value.items[0]->text;
    tensor.offset = value.items[1]->integer;
    tensor.sizes = integersOf(value.items[2]);
    tensor.strides = integersOf(value.items[3]);
  }
  return tensors;
}

} // namespace ingot::archive
