// The storages of one or more archives, as `prim.global`s.

#ifndef INGOT_LIB_ARCHIVE_GLOBALS_H
#define INGOT_LIB_ARCHIVE_GLOBALS_H

#include "Program.h"
#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace ingot::archive {

class Globals {
public:
  /// Globals are named so as not to clash with `functionNames`. The constants named in `separate`
  /// are not shared between archives.
  Globals(mlir::ModuleOp module, llvm::ArrayRef<std::string> functionNames,
          const llvm::StringSet<> &separate);

  /// Gives the global of each lifted input, by node. An input has none if it has no elements, no
  /// data, or data of a kind that cannot be read.
  llvm::Expected<llvm::StringMap<prim::GlobalOp>> add(const Archive &archive,
                                                      const Program &program);

  /// Export really runs writes to constants, so archives of one model may start a state from
  /// different values; the first archive's count. Once the module has its functions, this checks
  /// that nothing else differs, and gives the constants that do and so should not have been shared.
  llvm::Expected<llvm::StringSet<>> checkShared() const;

private:
  struct Member {
    const Lifted *input;
    const StoredTensor *tensor;
  };
  struct Storage {
    llvm::StringRef file;
    DType dtype;
    llvm::SmallVector<Member, 1> members;

    int64_t extent() const;
  };
  struct Owner {
    prim::GlobalOp global;
    const StoredTensor *tensor;
  };

  struct Difference {
    prim::GlobalOp global;
    const Archive *archive;
    const Lifted *input;
  };

  llvm::Error noteNumber(const Storage &storage, prim::GlobalOp global);
  llvm::Expected<prim::GlobalOp> findShared(const Storage &storage);
  llvm::Expected<bool> hasSameValues(const Storage &storage, prim::GlobalOp global);
  llvm::Error conflict(Difference difference, llvm::StringRef aspect) const;
  prim::GlobalOp create(const Storage &storage);
  /// Adds to the `tensors` attribute.
  void list(prim::GlobalOp global, llvm::ArrayRef<Member> members);

  mlir::ModuleOp module;
  mlir::OpBuilder builder;
  const llvm::StringSet<> &separate;
  llvm::SmallVector<Difference> differences;
  llvm::SmallVector<const Archive *> archives;
  llvm::StringSet<> symbolNames;
  /// By the name of a tensor in an archive added so far.
  llvm::StringMap<Owner> owners;
};

/// The axes of `tensor` from outermost to innermost, if it fills the start of its storage.
std::optional<llvm::SmallVector<int64_t>> getDenseOrder(const StoredTensor &tensor);

} // namespace ingot::archive

#endif
