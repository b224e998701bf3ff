// Tables whose entries each serve several operators.

#ifndef INGOT_DIALECT_ATEN_OPERATORNAMES_H
#define INGOT_DIALECT_ATEN_OPERATORNAMES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace ingot::aten {

/// Finds entries by their `names`, which are separated by spaces. "max.dim" is one row of the
/// operator table; "max" is every row of `max` that is not named elsewhere.
template <class Entry>
class ByOperatorName {
public:
  using Named = std::pair<llvm::StringRef, const Entry *>;

  /// The tables must outlive this.
  explicit ByOperatorName(std::initializer_list<llvm::ArrayRef<Entry>> tables) {
    for (llvm::ArrayRef<Entry> table : tables)
      for (const Entry &entry : table)
        for (llvm::StringRef name : llvm::split(entry.names, ' '))
          byName.insert(all.emplace_back(name, &entry));
  }

  /// Null if no entry serves the row.
  const Entry *lookup(llvm::StringRef row) const {
    const Entry *exact = byName.lookup(row);
    return exact ? exact : byName.lookup(row.split('.').first);
  }

  /// A name that is given twice comes twice.
  llvm::ArrayRef<Named> entries() const { return all; }

private:
  std::vector<Named> all;
  llvm::StringMap<const Entry *> byName;
};

} // namespace ingot::aten

#endif
