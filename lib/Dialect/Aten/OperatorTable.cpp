// The operators that ingot knows.

#include "ingot/Dialect/Aten/OperatorTable.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ErrorHandling.h"

#include <array>
#include <deque>
#include <vector>

using namespace llvm;

namespace ingot::aten {
namespace {

struct Row {
  const char *schema;
  Role role = Role::Functional;
  Trait trait = Trait::None;
  ViewKind view = ViewKind::Reshape;
  Aliasing aliasing = Aliasing::Never;
};

class Table {
public:
  Table();

  StringMap<const Operator *> byName;
  StringMap<SmallVector<const Operator *, 2>> byBaseName;
  std::vector<const Operator *> sorted;

private:
  void addRow(StringRef family, const Row &row);
  void add(Operator op);
  void deriveInPlace(const Operator &functional, std::string name);
  void deriveOut(const Operator &functional);
  void deriveCopy(const Operator &view);

  std::deque<Operator> operators;
};

bool isPlainTensor(const Parameter &parameter) {
  return parameter.kind == ValueKind::Tensor && !parameter.list && !parameter.optional;
}

Table::Table() {
  StringRef family;
  SmallVector<std::pair<StringRef, StringRef>> renamedInPlace;
#define FAMILY(name) family = #name;
#define OPERATOR(schema) addRow(family, {schema});
#define OPERATOR_WITH(trait, schema) addRow(family, {schema, Role::Functional, Trait::trait});
#define IN_PLACE(name, functional) renamedInPlace.emplace_back(name, functional);
#define VIEW(kind, aliasing, schema)                                                               \
  addRow(family, {schema, Role::View, Trait::None, ViewKind::kind, Aliasing::aliasing});
#define DROPOUT(schema)                                                                            \
  addRow(family, {schema, Role::View, Trait::Random, ViewKind::Reshape, Aliasing::Always});
#define SCATTER(kind, schema) addRow(family, {schema, Role::Scatter, Trait::None, ViewKind::kind});
#define COPY(schema) addRow(family, {schema, Role::Copy});
#define ASSERT(schema) addRow(family, {schema, Role::Assert});
#define FOLDED(schema) addRow(family, {schema, Role::Folded});
#include "Rows.inc"

  size_t written = operators.size();
  for (auto [name, functional] : renamedInPlace) {
    const Operator *op = byName.lookup(functional);
    if (!op)
      reportFatalInternalError("IN_PLACE names " + functional + ", which has no row");
    deriveInPlace(*op, name.str());
  }
  for (size_t i = 0; i < written; ++i) {
    const Operator &op = operators[i];
    if (op.role == Role::Functional) {
      StringRef base = op.schema.baseName();
      std::string inPlace =
          base.starts_with("__") ? ("__i" + base.drop_front(2)).str() : (base + "_").str();
      deriveInPlace(op, inPlace + "." + op.schema.overload().str());
      deriveOut(op);
    } else if (op.role == Role::View && op.aliasing == Aliasing::Always &&
               !op.schema.baseName().ends_with("_")) {
      deriveCopy(op);
    }
  }
  llvm::sort(sorted, [](const Operator *a, const Operator *b) { return a->name() < b->name(); });
}

void Table::addRow(StringRef family, const Row &row) {
  Expected<Schema> schema = Schema::parse(row.schema);
  if (!schema)
    reportFatalInternalError(schema.takeError());
  if (byName.contains(schema->name))
    reportFatalInternalError(Twine("the operator table has two rows for ") + schema->name);
  // Where a view starts has no bearing on its shape.
  if (row.view == ViewKind::Slice || row.view == ViewKind::Select)
    for (Parameter &parameter : schema->arguments)
      parameter.mayDependOnData = is_contained({"start", "end", "index"}, parameter.name);
  add({std::move(*schema), family, row.role, row.trait, row.view, row.aliasing});
}

/// A written row takes precedence over a derived one of the same name.
void Table::add(Operator op) {
  if (byName.contains(op.name()))
    return;
  const Operator *stored = &operators.emplace_back(std::move(op));
  byName[stored->name()] = stored;
  byBaseName[stored->schema.baseName()].push_back(stored);
  sorted.push_back(stored);
}

void Table::deriveInPlace(const Operator &functional, std::string name) {
  const Schema &schema = functional.schema;
  if (schema.arguments.empty() || !isPlainTensor(schema.arguments[0]) ||
      schema.results.size() != 1 || !isPlainTensor(schema.results[0]))
    return;
  Operator op = functional;
  op.schema.name = std::move(name);
  op.role = Role::InPlace;
  op.functional = &functional;
  op.derived = true;
  for (Parameter *parameter : {&op.schema.arguments[0], &op.schema.results[0]})
    parameter->aliased = parameter->written = true;
  add(std::move(op));
}

void Table::deriveOut(const Operator &functional) {
  static constexpr std::array<StringRef, 4> names = {"out", "out1", "out2", "out3"};
  const Schema &schema = functional.schema;
  if (schema.results.empty() || schema.results.size() > names.size() ||
      !all_of(schema.results, isPlainTensor))
    return;
  Operator op = functional;
  op.schema.name =
      schema.overload() == "default" ? (schema.baseName() + ".out").str() : schema.name + "_out";
  op.role = Role::Out;
  op.functional = &functional;
  op.derived = true;
  for (auto [result, name] : zip(op.schema.results, names)) {
    result.aliased = result.written = true;
    Parameter &out = op.schema.arguments.emplace_back(result);
    out.name = name;
    out.keywordOnly = true;
  }
  add(std::move(op));
}

void Table::deriveCopy(const Operator &view) {
  Operator op = view;
  op.schema.name = (view.schema.baseName() + "_copy." + view.schema.overload()).str();
  op.aliasing = Aliasing::Never;
  op.derived = true;
  add(std::move(op));
}

const Table &table() {
  static const Table instance;
  return instance;
}

StringMap<Operator> &declared() {
  static StringMap<Operator> rows;
  return rows;
}

} // namespace

const Operator *lookupOperator(StringRef name) {
  const auto found = declared().find(name);
  return found == declared().end() ? table().byName.lookup(name) : &found->second;
}

const Operator &declareOperator(Schema schema) {
  Operator &row = declared()[schema.name];
  return row = {std::move(schema), kDeclaredFamily};
}

ArrayRef<const Operator *> lookupOverloads(StringRef baseName) {
  auto found = table().byBaseName.find(baseName);
  if (found == table().byBaseName.end())
    return {};
  return found->second;
}

ArrayRef<const Operator *> allOperators() { return table().sorted; }

} // namespace ingot::aten
