"""Run with `lit test/lit`. `--param build=DIR` and `--param llvm=DIR` move the tools."""

import os
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", source.parents[1] / "build")).resolve()
llvm = Path(lit_config.params.get("llvm", "/usr/lib/llvm-22"))

config.name = "ingot"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "test" / "lit")

config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(llvm / "bin"), config.environment["PATH"]]
)
if "INGOT_NVRTC" in os.environ:
    config.environment["INGOT_NVRTC"] = os.environ["INGOT_NVRTC"]
