// The structure file. It leaves out node names and line numbers, which unrelated edits shift.

#include "Golden.h"
#include "Metadata.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::cli {
namespace {

constexpr StringLiteral kHeading = "ingot golden structure 1";

/// A line for each module, with its operators.
void printOrigins(const Json &origins, raw_ostream &os) {
  MapVector<StringRef, std::string> operators;
  for (const Json &origin : origins) {
    StringRef op = origin.at("op").get_ref<const std::string &>();
    op.consume_front("aten.");
    op.consume_back(".default");
    operators[origin.at("module").get_ref<const std::string &>()] += " " + op.str();
  }
  for (const auto &[module, names] : operators)
    os << "    " << (module.empty() ? "(root)" : printable(module)) << ":" << printable(names)
       << '\n';
}

void printEntry(const Json &entry, const Json &metadata, raw_ostream &os) {
  os << "\nentry " << text(entry.at("name")) << '\n';
  for (auto [word, key] : {std::pair("input", "inputs"), {"output", "outputs"}})
    for (const Json &tensor : entry.at(key))
      os << formatv("  {0} {1} {2}\n", word, text(tensor.at("name")), typeText(tensor));
  for (const Json &symbol : entry.at("symbols"))
    os << formatv("  size {0} {1}\n", text(symbol.at("name")), rangeText(symbol));
  for (const Json &guard : entry.at("guards"))
    os << "  guard " << text(guard) << '\n';
  os << "  workspace " << text(entry.at("workspace")) << " bytes\n";
  for (const Json &kernel : metadata.at("kernels")) {
    if (kernel.at("entry") != entry.at("name"))
      continue;
    os << "  kernel " << text(kernel.at("name"));
    if (kernel.at("target") != metadata.at("target"))
      os << " on " << text(kernel.at("target"));
    os << '\n';
    printOrigins(kernel.at("origins"), os);
  }
}

} // namespace

std::string describeStructure(const Json &metadata) {
  std::string result;
  raw_string_ostream os(result);
  os << kHeading << "\ntarget " << text(metadata.at("target")) << "\nweights "
     << text(metadata.at("weight_bytes")) << " bytes\n";
  for (const Json &state : metadata.at("state"))
    os << formatv("state {0} {1}\n", text(state.at("name")), typeText(state));
  for (const Json &entry : metadata.at("entries"))
    printEntry(entry, metadata, os);
  return result;
}

} // namespace ingot::cli
