// LLVM's optimizer and code generator, set up for x86-64-v3.

#ifndef INGOT_LIB_TARGET_CPU_MACHINE_H
#define INGOT_LIB_TARGET_CPU_MACHINE_H

#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace ingot::cpu {

llvm::Error optimize(llvm::Module &module);

/// The bytes of a position-independent ELF object, for a module that has been optimized.
llvm::Expected<std::string> generateObject(llvm::Module &module);

} // namespace ingot::cpu

#endif
