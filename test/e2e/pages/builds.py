import shutil

import pytest

from bench.toolchain import ROOT, compiler_path


def setup(page):
    build = compiler_path().parents[1]
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("there is no build folder to install from")
    shutil.copytree(ROOT / "examples/two_models", "project")
    page.run(f"cmake --install '{build}' --prefix prefix")
    page.run('export PATH="$PWD/prefix/bin:$PATH"; cd project; python export.py')


def verify(page):
    page.save("make", "rules.mk")
    page.run("make -f ../rules.mk libencoder.so && grep encoder.pt2 encoder.d")
