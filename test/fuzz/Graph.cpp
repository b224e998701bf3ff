// Fuzzes an archive's JSON through `inspect`, import and the verifier. GraphMutator.cpp makes the
// inputs. Each is a graph with one more key, "config", so that it serves as the list of its weights
// too. Their storages are the files w0, which is empty, to w7. One with the key "twice" becomes two
// entry points.

#include "ingot/Archive/Description.h"
#include "ingot/Archive/Import.h"
#include "ingot/Archive/Stacks.h"
#include "ingot/Dialect/Aten/OperatorTable.h"
#include "ingot/Symbolic/Budget.h"

#include "llvm/Support/FileSystem.h"

using namespace ingot;
using namespace llvm;

namespace {

/// An unpacked archive, which lacks only its JSON.
class Folder {
public:
  Folder() {
    cantFail(errorCodeToError(sys::fs::createUniqueDirectory("ingot-fuzz", path)));
    for (StringRef part : {"/models", "/data/weights"})
      cantFail(errorCodeToError(sys::fs::create_directories(path + part)));
    write("archive_format", "pt2");
    for (int index = 0; index < 8; ++index)
      write("data/weights/w" + Twine(index), std::string(index ? 256 : 0, '\1'));
  }
  ~Folder() { (void)sys::fs::remove_directories(path); }

  void write(const Twine &name, StringRef bytes) const {
    std::error_code failure;
    // Truncating a file in place makes some file systems flush it.
    (void)sys::fs::remove(path + "/" + name);
    raw_fd_ostream((path + "/" + name).str(), failure) << bytes;
  }

  SmallString<128> path;
};

void import(StringRef path, bool twice) {
  const auto opened = expectedToOptional(archive::Archive::open(path));
  if (!opened)
    return;
  consumeError(archive::describe(**opened).takeError());
  archive::readStacks(**opened);
  SmallVector<archive::Entry> entries = {{"first", opened->get()}};
  if (twice)
    entries.push_back({"second", opened->get()});
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  consumeError(archive::importArchives(context, entries).takeError());
}

} // namespace

extern "C" int LLVMFuzzerInitialize(int *, char ***) {
  // Only a custom operator is wrapped in `auto_functionalized`.
  aten::declareOperator(cantFail(aten::Schema::parse(
      "fuzz::update(Tensor(a!) x, Tensor(b!)[] more, Tensor? y, SymInt n) -> Tensor")));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const Folder folder;
  const StringRef text(data, size);
  folder.write("models/model.json", text);
  folder.write("data/weights/model_weights_config.json", text);
  import(folder.path, text.contains("\"twice\""));
  sym::forgetExpressions();
  return 0;
}
