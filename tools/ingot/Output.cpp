#include "Output.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace ingot::cli {
namespace {

Error cannotWrite(StringRef path, std::error_code code) {
  bool badPath = code == std::errc::no_such_file_or_directory ||
                 code == std::errc::not_a_directory || code == std::errc::is_a_directory;
  return makeError(badPath ? Fault::BadInput : Fault::Environment,
                   "cannot write " + path + ": " + code.message());
}

Error writeAndFlush(StringRef path, raw_fd_ostream &os, function_ref<Error(raw_ostream &)> write) {
  Error error = write(os);
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  if (error || !code)
    return error;
  return cannotWrite(path, code);
}

} // namespace

Error writeFile(StringRef path, function_ref<Error(raw_ostream &)> write) {
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path)) {
    std::error_code code;
    raw_fd_ostream os(path, code);
    return code ? cannotWrite(path, code) : writeAndFlush(path, os, write);
  }

  // Renaming onto a link would replace the link, not the file that it names.
  SmallString<128> target;
  if (sys::fs::real_path(path, target))
    target = path;
  Expected<sys::fs::TempFile> file = sys::fs::TempFile::create(target + ".%%%%%%.tmp");
  if (!file)
    return cannotWrite(path, errorToErrorCode(file.takeError()));
  raw_fd_ostream os(file->FD, /*shouldClose=*/false);
  if (Error error = writeAndFlush(path, os, write)) {
    consumeError(file->discard());
    return error;
  }
  if (Error error = file->keep(target))
    return cannotWrite(path, errorToErrorCode(std::move(error)));
  return Error::success();
}

void printJson(const Json &value) {
  outs() << value.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void printTable(const std::vector<std::vector<std::string>> &rows) {
  std::vector<size_t> widths;
  for (const auto &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [width, cell] : zip(widths, row))
      width = std::max(width, cell.size());
  }
  for (const auto &row : rows) {
    std::string line;
    for (auto [width, cell] : zip(widths, row))
      line += "  " + cell + std::string(width - cell.size(), ' ');
    outs() << StringRef(line).rtrim() << '\n';
  }
}

} // namespace ingot::cli
