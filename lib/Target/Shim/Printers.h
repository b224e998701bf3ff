// What the printers of the shim, the header and the metadata share.

#ifndef INGOT_LIB_TARGET_SHIM_PRINTERS_H
#define INGOT_LIB_TARGET_SHIM_PRINTERS_H

#include "ingot/Target/Shim/Shim.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringMap.h"

namespace ingot::shim {

// Facts about a plan

llvm::StringRef compilerVersion();

/// A tensor as the library's users see it.
struct TensorInfo {
  std::string name;
  DType dtype;
  sym::Shape shape;
  llvm::SmallVector<int64_t> order; ///< Axes from outermost to innermost
  bool written = false;
  bool sizedByData = false;
};

llvm::SmallVector<TensorInfo> describeInputs(plan::EntryOp entry);
llvm::SmallVector<TensorInfo> describeOutputs(plan::EntryOp entry);
/// The named tensor that fills the storage if there is one, and otherwise the storage as it is.
TensorInfo describeStorage(prim::GlobalOp global);

/// The size symbols in the shapes of an entry's inputs, in order.
llvm::SmallVector<const sym::Atom *> symbolsOf(plan::EntryOp entry);

/// Where an entry's slices lie at the sizes of a call.
struct Workspace {
  explicit Workspace(plan::EntryOp entry);
  sym::Expr offsetOf(plan::SliceOp slice) const { return offsets.at(slice); }

  llvm::DenseMap<mlir::Operation *, sym::Expr> offsets;
  sym::Expr bytes = 0;
};

// C text

/// A C string literal of any bytes. A NUL would end it, so that becomes a backslash and a zero.
std::string quote(llvm::StringRef text);
/// Refuses a text that must arrive exactly, if `quote` would change it.
llvm::Error checkText(llvm::StringRef what, llvm::StringRef text);
/// `text`, without whatever could end a comment or continue it on another line.
std::string comment(llvm::StringRef text);

/// A compound literal, or NULL, since C has no empty arrays.
template <typename Range>
std::string spellArray(llvm::StringRef type, const Range &items, llvm::StringRef separator = ", ") {
  if (std::empty(items))
    return "NULL";
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "(" << type << "[]){";
  llvm::interleave(items, os, separator);
  return text + "}";
}

/// The first two fields of a DLDataType.
std::string spellCodeAndBits(DType dtype);
/// The initializer of a DLDataType.
std::string spellDType(DType dtype);
/// Declares the kernels and epilogues that a library for the CPU calls.
void declareCpuFunctions(const Library &library, llvm::raw_ostream &os);

/// Spells expressions in one entry's functions, and notices symbols that have no value there.
class Speller {
public:
  static std::string nameOf(const sym::Atom &symbol);

  void define(const sym::Atom &symbol) { defined.insert(symbol.name); }
  bool isDefined(const sym::Atom &symbol) const { return defined.contains(symbol.name); }
  /// C of type int64_t.
  std::string operator()(sym::Expr expr);

  /// The first symbol that was spelled before it was defined.
  llvm::StringRef undefined;

private:
  llvm::DenseSet<llvm::StringRef> defined;
};

/// Static structs of one type, each defined once however often it is used.
class ConstantPool {
public:
  ConstantPool(llvm::StringRef type, llvm::StringRef prefix) : type(type), prefix(prefix) {}

  /// The address of the struct with these initializers.
  std::string addressOf(const std::string &fields);
  const std::string &definitions() const { return text; }

private:
  llvm::StringRef type, prefix;
  llvm::StringMap<std::string> names;
  std::string text;
};

struct Constants {
  ConstantPool kernels{"IngotCudaKernel", "launch_"};
  ConstantPool mapFormats{"IngotCudaMapFormat", "map_format_"};
};

/// C for the bytes of workspace at the symbols' present values, or -1 if they overflow.
std::string spellWorkspace(plan::EntryOp entry, Speller &spell);

/// Prints the statements of an IngotEntry's `sizes`, defining the symbols in `spell`.
void printSizes(plan::EntryOp entry, Speller &spell, llvm::raw_ostream &os);

/// Prints the statements of an IngotEntry's `body`.
llvm::Error printBody(const Library &library, size_t variant, plan::EntryOp entry, Speller &spell,
                      Constants &constants, llvm::raw_ostream &os);

} // namespace ingot::shim

#endif
