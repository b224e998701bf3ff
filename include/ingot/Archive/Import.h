// From archives to the aten dialect.

#ifndef INGOT_ARCHIVE_IMPORT_H
#define INGOT_ARCHIVE_IMPORT_H

#include "ingot/Archive/Archive.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace ingot::archive {

struct Entry {
  std::string name;
  const Archive *archive;
};

/// Makes one function of each entry, and one `prim.global` of each storage, whose `archive` is a
/// position in `entries`. Storages that hold a parameter or buffer of the same name become one.
/// Loads the dialects it needs. An error lists everything unsupported, across all entries.
llvm::Expected<mlir::OwningOpRef<mlir::ModuleOp>> importArchives(mlir::MLIRContext &context,
                                                                 llvm::ArrayRef<Entry> entries);

} // namespace ingot::archive

#endif
