"""Each test runs once for every release in releases/."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from samples import RELEASES, STORED, Libraries, library_in


@pytest.fixture(scope="session", params=sorted(RELEASES.glob("[0-9]*")), ids=lambda path: path.name)
def release(request: pytest.FixtureRequest) -> Path:
    return request.param


@pytest.fixture(scope="session")
def expected(release: Path) -> dict[str, torch.Tensor]:
    return load_file(release / "expected.safetensors")


@pytest.fixture(scope="session")
def stored(release: Path) -> dict[str, Path]:
    """The libraries that the release compiled."""
    return {recipe: library_in(release, recipe) for recipe in STORED}


@pytest.fixture(scope="session")
def fresh(release: Path, tmp_path_factory: pytest.TempPathFactory) -> Libraries:
    """What today's compiler makes of the release's archives."""
    return Libraries(release, tmp_path_factory.mktemp("fresh"))


@pytest.fixture(params=["stored", "fresh"])
def libraries(request: pytest.FixtureRequest) -> dict[str, Path]:
    return request.getfixturevalue(request.param)
