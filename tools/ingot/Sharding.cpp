#include "Sharding.h"

#include "Metadata.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace llvm;

namespace ingot::cli {
namespace {

using Row = std::vector<std::string>;

/// "layers.*.mlp" for "layers.12.mlp", wherever that stands in the text.
std::string withoutNumbers(StringRef text) {
  SmallVector<StringRef> parts = to_vector(split(text, '.'));
  for (StringRef &part : drop_begin(parts))
    if (!part.empty() && all_of(part, isDigit))
      part = "*";
  return join(parts, ".");
}

void printCounted(const std::vector<Row> &rows, bool all) {
  if (all)
    return printTable(rows);
  std::map<Row, size_t> places;
  std::vector<std::pair<Row, int>> counted;
  for (const Row &row : rows) {
    Row pattern = row;
    pattern.front() = withoutNumbers(row.front());
    pattern.back() = withoutNumbers(row.back());
    const auto [place, isNew] = places.try_emplace(pattern, counted.size());
    if (isNew)
      counted.emplace_back(row, 0);
    if (++counted[place->second].second > 1)
      counted[place->second].first = pattern;
  }
  std::vector<Row> table;
  for (auto &[row, count] : counted) {
    row.insert(row.begin(), std::to_string(count) + " x");
    table.push_back(row);
  }
  printTable(table);
}

std::string placementText(const Json &tensor, const Json &mesh) {
  SmallVector<std::string> items;
  for (const Json &axis : mesh)
    items.push_back(text(axis.at("name")) + ": " +
                    text(tensor.at("placements").at(text(axis.at("name")))));
  for (const Json &split : tensor.at("splits"))
    if (split.at("copies") != 1)
      items.push_back("each part on " + text(split.at("copies")) + " ranks");
  return join(items, ", ");
}

} // namespace

void printSharding(const Json &info, bool all) {
  if (!info.contains("sharding"))
    return;
  const Json &sharding = info.at("sharding");
  SmallVector<std::string> axes;
  for (const Json &axis : sharding.at("mesh"))
    axes.push_back(text(axis.at("name")) + "=" + text(axis.at("size")));

  outs() << "\nplacements on the mesh " << join(axes, ",") << " (all else is replicated)\n";
  std::vector<Row> rows;
  for (const Json &tensor : sharding.at("tensors"))
    rows.push_back(
        {text(tensor.at("name")), text(tensor.at("kind")), typeText(tensor),
         placementText(tensor, sharding.at("mesh")),
         tensor.contains("rank_bytes") ? bytesText(tensor.at("rank_bytes")) + " a rank" : ""});
  printCounted(rows, all);

  for (const Json &entry : info.at("entries")) {
    rows.clear();
    for (const Json &call : sharding.at("collectives"))
      if (call.at("entry") == entry.at("name"))
        rows.push_back({text(call.at("module")), text(call.at("kind")),
                        call.at("mesh_axis").is_null() ? "all" : text(call.at("mesh_axis")),
                        bytesText(call.at("bytes")), text(call.at("cause"))});
    outs() << "\ncollectives of " << text(entry.at("name")) << ": " << rows.size() << '\n';
    printCounted(rows, all);
  }

  outs() << "\neach of the " << text(sharding.at("ranks")) << " ranks\n";
  rows = {{"weights", bytesText(info.at("weight_bytes"))},
          {"state", bytesText(info.at("state_bytes"))}};
  for (const Json &entry : info.at("entries")) {
    const std::string name = text(entry.at("name"));
    rows.push_back({"workspace for " + name, bytesText(entry.at("workspace"))});
    rows.push_back({"sends in " + name, bytesText(sharding.at("sent_bytes").at(name))});
  }
  printTable(rows);
}

std::string forRank(StringRef path, int rank) {
  return join(split(path, "{rank}"), std::to_string(rank));
}

bool hasLocalResults(const Json &info, StringRef entry) {
  return info.contains("sharding") && any_of(info["sharding"]["tensors"], [&](const Json &tensor) {
           return tensor["kind"] == "gradient"
                      ? entry == "backward"
                      : tensor["kind"] == "output" && tensor["entry"] == entry.str();
         });
}

} // namespace ingot::cli
