// Collects what cannot be imported, so that one run reports all of it.

#ifndef INGOT_LIB_ARCHIVE_PROBLEMS_H
#define INGOT_LIB_ARCHIVE_PROBLEMS_H

#include "ingot/Support/Error.h"
#include "ingot/Support/Origin.h"

#include <map>

namespace ingot::archive {

class Problems {
public:
  /// `archive` stands in for the source line of a node that has none.
  void add(Fault fault, llvm::StringRef archive, const Origin &origin, const llvm::Twine &message,
           llvm::StringRef note = "");
  bool empty() const { return problems.empty(); }
  /// Nothing more is added then, since it may only follow from the damage.
  bool hasDamage() const { return worst == Fault::BadInput; }
  /// One line for each distinct message, at its first place.
  llvm::Error takeError();

private:
  struct Problem {
    std::string place, module, message;
    int64_t repeats = 0;
  };

  Fault worst = Fault::Unsupported;
  std::vector<Problem> problems;
  std::map<std::string, size_t> positions;
  llvm::SmallVector<llvm::StringRef> notes;
};

} // namespace ingot::archive

#endif
