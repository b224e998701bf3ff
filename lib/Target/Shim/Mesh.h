// What the shim and the metadata of a sharded library say about its mesh.

#ifndef INGOT_LIB_TARGET_SHIM_MESH_H
#define INGOT_LIB_TARGET_SHIM_MESH_H

#include "Printers.h"

#include "ingot/Dialect/Prim/Mesh.h"

#include "llvm/Support/JSON.h"

namespace ingot::shim {

/// The address of an IngotMeshLayout, or NULL.
std::string spellMesh(const Library &library);
/// The address of an IngotParts, or NULL.
std::string spellParts(prim::GlobalOp global);
/// Statements for the start of an entry's body, which define the rank's coordinates in `spell`.
std::string defineCoordinates(mlir::ModuleOp module, Speller &spell);

/// Adds the key "sharding" to the metadata of a library that has a mesh.
void printSharding(const Library &library, llvm::json::OStream &out);

} // namespace ingot::shim

#endif
