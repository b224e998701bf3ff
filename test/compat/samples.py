"""Where each release's samples are, and how today's compiler makes libraries of its archives."""

from pathlib import Path

from harness import run_ingot

RELEASES = Path(__file__).with_name("releases")

_BOTH = "forward=model.pt2 pick=pick.pt2"
# The arguments of `ingot compile`, in a release's folder.
RECIPES = {
    "cpu": f"{_BOTH} --target cpu",
    "static": f"{_BOTH} --target cpu",
    "sm_90a": "model.pt2 --target sm_90a --precision bf16",
    "external": "model.pt2 --target cpu --weights external",
    "train": "model.pt2 --target cpu --weights external --train --optimizer adamw --input-grad x",
    "plan": "model.pt2 --target cpu --mesh dp=2,tp=2 --shard sources/plan.json",
    "tp_plan": "model.pt2 --target cpu --mesh tp=2 --shard sources/tp_plan.json",
    "custom": "custom/model.pt2 --target cpu --custom-ops custom/ops.json",
    "custom_sm_90a": "custom/model.pt2 --target sm_90a --custom-ops custom/ops.json",
    "tuned": "tuned.pt2 --target sm_90a --kernels lazy --tuning tuning.json",
    "quantized": "tuned.pt2 --target cpu --quantize int8",
}
# The libraries that a release stores, and those whose metadata has every key between them.
STORED = "cpu", "static", "sm_90a", "train"
INSPECTED = "cpu", "sm_90a", "train", "plan", "tuned", "quantized"


def library_in(folder: Path, recipe: str) -> Path:
    return folder / recipe / ("libmodel.a" if recipe == "static" else "libmodel.so")


class Libraries(dict[str, Path]):
    """Compiles a release's archives into `folder`, when a recipe is first looked up."""

    def __init__(self, release: Path, folder: Path) -> None:
        self._release, self._folder = release, folder

    def __missing__(self, recipe: str) -> Path:
        library = library_in(self._folder, recipe)
        library.parent.mkdir()
        run_ingot("compile", *RECIPES[recipe].split(), "-o", library, cwd=self._release)
        self[recipe] = library
        return library
