// Runs ingot's passes on MLIR text, for tests and for looking at one rewrite alone.

#include "ingot/Passes/Pipeline.h"
#include "ingot/Target/CPU/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  ingot::registerDialects(registry);
  ingot::registerPasses();
  ingot::cpu::registerCpuPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "ingot's passes\n", registry));
}
