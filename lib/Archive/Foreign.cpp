// Naming files that are not exported programs.

#include "Foreign.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/Endian.h"

using namespace llvm;

namespace ingot::archive {

/// `first` is what must be done before there is a model to export.
static std::string notAnExport(StringRef what, StringRef first = "Make one") {
  return ("is " + what + ", not a .pt2 archive. " + first +
          " with torch.export.save(torch.export.export(model, args), path)")
      .str();
}

constexpr StringLiteral kLoadFirst = "Load the weights into their model, and save that";
constexpr StringLiteral kFindModel = "Save the PyTorch module that it came from";

bool isGitLfsPointer(StringRef bytes) { return bytes.starts_with("version https://git-lfs"); }

bool isLitter(StringRef path) {
  StringRef file = path.substr(path.rfind('/') + 1);
  return file.starts_with("._") || file == ".DS_Store";
}

/// Before torch 1.6, or without `_use_new_zipfile_serialization`: a pickle of a magic number.
static bool isOldCheckpoint(StringRef bytes) {
  return bytes.take_front(32).contains("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

/// A length and then that much JSON.
static bool isSafetensors(StringRef bytes) {
  return bytes.size() > 9 && bytes[8] == '{' &&
         support::endian::read64le(bytes.data()) <= bytes.size();
}

/// A protobuf message whose first field is a small ir_version, followed by a later field.
static bool isOnnx(StringRef bytes) {
  return bytes.size() > 3 && bytes[0] == 0x08 && bytes[1] > 0 && bytes[1] < 32 &&
         StringRef("\x12\x1a\x22\x28\x32\x3a\x42").contains(bytes[2]);
}

std::string describeForeignFile(StringRef bytes) {
  if (bytes.empty())
    return "is empty";
  if (isGitLfsPointer(bytes))
    return "is a Git LFS pointer, not the archive it stands for. Fetch that with `git lfs pull`";
  if (bytes.starts_with("\x1f\x8b"))
    return "is compressed with gzip. Decompress it first";
  if (bytes.starts_with("\177ELF"))
    return notAnExport("a compiled program or library");
  if (bytes.starts_with("GGUF"))
    return notAnExport("a GGUF model", kFindModel);
  if (bytes.starts_with("\x93NUMPY"))
    return notAnExport("a NumPy array");
  if (bytes.substr(4).starts_with("ET1"))
    return notAnExport("an ExecuTorch program", kFindModel);
  if (isSafetensors(bytes))
    return notAnExport("a safetensors file (weights without a graph)", kLoadFirst);
  if (isOldCheckpoint(bytes))
    return notAnExport("a torch.save checkpoint in the old format", kLoadFirst);
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5)
    return notAnExport("a Python pickle");
  if (isOnnx(bytes))
    return notAnExport("an ONNX model", kFindModel);
  if (bytes.ltrim().starts_with_insensitive("<!doctype html") ||
      bytes.ltrim().starts_with_insensitive("<html"))
    return "is a web page, not a .pt2 archive. Its download probably failed";
  return notAnExport("some other kind of file (it has no zip header)");
}

std::string describeForeignContents(ArrayRef<StringRef> names) {
  auto anyEndsWith = [&](StringRef suffix) {
    return any_of(names, [&](StringRef name) { return name.ends_with(suffix); });
  };
  if (any_of(names, [](StringRef name) { return name.contains("data/aotinductor/"); }))
    return "is an AOTInductor package, which holds compiled code and no graph. Save the exported "
           "program itself with torch.export.save";
  if (anyEndsWith("constants.pkl"))
    return notAnExport("a TorchScript module", kFindModel);
  if (anyEndsWith("data.pkl"))
    return notAnExport("a torch.save checkpoint (weights without a graph)", kLoadFirst);
  if (anyEndsWith(".npy"))
    return notAnExport("a NumPy .npz file");
  if (anyEndsWith("archive_format"))
    return "holds no exported program: models/model.json is missing";
  if (anyEndsWith(".pt2"))
    return "holds a .pt2 archive, and is not one itself. Give the path of that file";
  if (anyEndsWith(".safetensors"))
    return notAnExport("a folder of safetensors files (weights without a graph)", kLoadFirst);
  return notAnExport("a zip archive or folder without an exported program");
}

} // namespace ingot::archive
