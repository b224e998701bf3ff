"""`--weights-from`, which gives values to a model that was exported without them."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import Call, run_ingot


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.norm = nn.BatchNorm1d(4).eval()
        self.calls = nn.Buffer(torch.ones(1))
        self.scale = nn.Buffer(torch.rand(4), persistent=False)

    def forward(self, ids):
        self.calls += 1
        return self.head(self.norm(self.embed(ids)) * self.scale) * self.calls


IDS = torch.tensor([1, 6, 3])


@pytest.fixture
def model():
    model = Tied()
    model.norm.running_mean.normal_()
    return model


def checkpoint(model):
    """As transformers saves it, with one name for a tied weight."""
    return {name: value for name, value in model.state_dict().items() if name != "head.weight"}


def on_meta(check):
    with torch.device("meta"):
        return check.export(Tied(), IDS.to("meta"))


def test_a_folder_of_shards_and_a_further_file(check, tmp_path, model):
    folder, extra = tmp_path / "checkpoint", tmp_path / "extra.safetensors"
    folder.mkdir()
    for number, (name, value) in enumerate(checkpoint(model).items()):
        save_file({name: value}, folder / f"model-{number}.safetensors")
    save_file({"scale": model.scale, "unrelated": torch.ones(1)}, extra)
    flags = "--weights-from", str(folder), "--weights-from", str(extra)
    compiled = check.compile(on_meta(check), *flags)
    assert sum(weight["shape"] == [7, 4] for weight in compiled.inspect()["weights"]) == 1
    check.compare(compiled, model, [Call((IDS,))] * 2)


def test_they_replace_what_the_archive_has(check, tmp_path, model):
    other = Tied()
    other.scale.copy_(model.scale)
    save_file(checkpoint(model), tmp_path / "model.safetensors")
    compiled = check.compile(check.export(other, IDS), "--weights-from", str(tmp_path))
    check.compare(compiled, model, [Call((IDS,))])


def test_what_is_wrong_is_named(check, tmp_path, model):
    archive, file = on_meta(check), tmp_path / "model.safetensors"

    def refusal():
        options = "-o", tmp_path / "libm.so", "--target", check.target, "--weights-from", file
        return run_ingot("compile", archive, *options, status=2).stderr

    assert "cannot read" in refusal()
    for tensors, message in (
        (checkpoint(model), "has no values for 'scale', and neither"),
        ({"scale": model.scale.half()}, "'scale' is F16[4] in"),
        ({"scale": torch.ones(5)}, "exported as F32[4]"),
        ({"model.scale": model.scale}, "has the name of a weight"),
    ):
        save_file(tensors, file)
        assert message in refusal()
    file.write_bytes(file.read_bytes()[:-1])
    assert "truncated" in refusal()
    file.write_text("version https://git-lfs.github.com/spec/v1")
    assert "is not a safetensors file" in refusal()
