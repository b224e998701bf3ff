#ifndef INGOT_DIALECT_ENUM_TD
#define INGOT_DIALECT_ENUM_TD

include "mlir/IR/EnumAttr.td"

// An enumeration whose cases are spelled in lower case.
class Ingot_Enum<string dialect, string name, string summary, list<string> names>
    : I32EnumAttr<name, summary, !foreach(i, !range(names),
                                          I32EnumAttrCase<names[i], i, !tolower(names[i])>)> {
  let cppNamespace = "::ingot::" # dialect;
}

#endif
