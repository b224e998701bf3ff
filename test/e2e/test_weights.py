"""External weights, and replacing weights by name."""

import copy
import json
import shutil
import struct
import subprocess
import threading
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import ingot
from bench.toolchain import compiler_path
from harness import Checker, run_ingot
from mock_driver import run_on_mock

ODD_NAME = 'é"\\😀'


class Zoo(nn.Module):
    """Each way that a weight can be stored, shared or folded."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(160, 160) for _ in range(3))
        self.conv = nn.Conv2d(48, 48, 3).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(48)
        self.embed = nn.Embedding(7, 160)
        self.head = nn.Linear(160, 7, bias=False)
        self.head.weight = self.embed.weight
        self.base, self.gain = nn.Parameter(torch.randn(160, 160)), nn.Parameter(torch.randn(160))
        self.unused = nn.Parameter(torch.randn(3))
        flat, gapped = torch.randn(320), torch.randn(320)
        self.left, self.right = nn.Parameter(flat[:160]), nn.Parameter(flat[160:])
        self.register_buffer("even", gapped[::2])
        self.register_buffer(ODD_NAME, torch.arange(160, dtype=torch.int16))
        self.register_buffer("total", torch.ones(160))
        self.register_buffer("cache", torch.zeros(160))

    def forward(self, x, image, ids):
        self.total += x[0]
        self.cache.copy_(x[1])
        scale = self.left.exp() * self.right + self.even + getattr(self, ODD_NAME)
        mixed = self.q(x) * self.k(x) + self.v(x) + x @ (self.base * self.gain).tanh()
        return mixed * scale, self.norm(self.conv(image)), self.head(self.embed(ids)), +self.total


def inputs():
    return torch.randn(5, 160), torch.randn(1, 48, 6, 6), torch.tensor([1, 6, 0])


def fresh(module, *names):
    """New values for the named tensors, which also go into `module`."""
    tensors = module.state_dict()
    values = {name: (torch.rand(tensors[name].shape) * 3).to(tensors[name].dtype) for name in names}
    module.load_state_dict(values, strict=False)
    return values


def assert_agrees(model, module):
    device = "cpu" if model.target == "cpu" else "cuda"
    given = inputs()
    model.reset_state()
    with torch.no_grad():
        expected = copy.deepcopy(module).double()(given[0].double(), given[1].double(), given[2])
    for ours, theirs in zip(model(*(x.to(device) for x in given)), expected, strict=True):
        assert (ours.cpu() - theirs).norm() <= 1e-5 * theirs.norm()


@pytest.fixture(scope="module")
def built(target, tmp_path_factory):
    torch.manual_seed(0)
    module = Zoo().eval()
    checker = Checker(target, tmp_path_factory.mktemp("weights"))
    archive = checker.export(module, *inputs())
    libraries = {
        how: checker.compile(archive, "--weights", how).library for how in ("embed", "external")
    }
    checker.require_device()
    return module, libraries


@pytest.fixture
def module(built):
    return copy.deepcopy(built[0])


@pytest.fixture
def embedded(built):
    return built[1]["embed"]


@pytest.fixture
def external(built, tmp_path):
    return shutil.copytree(built[1]["external"].parent, tmp_path / "moved here") / "libmodel.so"


@pytest.fixture(params=["embedded", "external"])
def library(request):
    return request.getfixturevalue(request.param)


def file_of(library):
    return library.with_name("model.weights.safetensors")


def test_the_external_file_has_the_original_tensors(module, external, embedded):
    stored, expected = load_file(file_of(external)), module.state_dict()
    left_out = {"unused", "cache", "norm.num_batches_tracked"}
    assert expected.keys() - stored.keys() - left_out in ({"head.weight"}, {"embed.weight"})
    assert all(torch.equal(value, expected[name]) for name, value in stored.items())
    assert safe_open(file_of(external), "pt").metadata()["ingot.format"] == "1"
    assert embedded.stat().st_size - external.stat().st_size > 0.9 * 4 * 3 * 160 * 160
    assert_agrees(ingot.load(external), module)


def test_each_weight_can_be_replaced_alone(module, library, embedded):
    model, untouched, before = ingot.load(library), ingot.load(library), copy.deepcopy(module)
    assert_agrees(model, module)
    assert model.weights.keys() == module.state_dict().keys()
    for name in model.weights:
        if library == embedded and name == "gain":
            model.load_weights({"base": module.base} | fresh(module, name))
        else:
            model.load_weights(fresh(module, name))
        assert_agrees(model, module)
    assert_agrees(untouched, before)


def test_values_may_have_any_strides_and_device(module, library, check):
    model = ingot.load(library)
    values = fresh(module, "q.weight", "conv.weight", "embed.weight", "left")
    values["q.weight"] = values["q.weight"].T.contiguous().T
    model.load_weights({name: value.to(check.device) for name, value in values.items()})
    assert_agrees(model, module)
    flipped = fresh(module, "v.weight")["v.weight"].flip(0).numpy()[::-1]
    model.load_weights({"v.weight": flipped})
    assert_agrees(model, module)


def test_a_checkpoint_replaces_everything(module, library, tmp_path):
    fresh(module, *module.state_dict())
    tensors = {name: value.clone().contiguous() for name, value in module.state_dict().items()}
    save_file(tensors | {"optimizer.step": torch.ones(1)}, tmp_path / "all.safetensors")
    model = ingot.load(library)
    model.load_weights(tmp_path / "all.safetensors")
    assert torch.equal(model.state()["total"].cpu(), module.total)
    assert_agrees(model, module)
    file_of(library).unlink(missing_ok=True)
    assert_agrees(ingot.load(library, weights=tmp_path / "all.safetensors"), module)


def test_the_command_line_takes_some_weights(module, library, tmp_path):
    save_file(fresh(module, "k.weight", "right", ODD_NAME, "total"), tmp_path / "some.safetensors")
    given = dict(zip(("x", "image", "ids"), inputs(), strict=True))
    save_file(given, tmp_path / "in.safetensors")
    options = "--weights", "some.safetensors", "-i", "in.safetensors", "-o", "out.safetensors"
    run_ingot("run", library, *options, cwd=tmp_path)
    outputs = load_file(tmp_path / "out.safetensors")
    for index, expected in enumerate(module(**given)):
        assert (outputs[f"output_{index}"] - expected).norm() <= 1e-5 * expected.norm()


def test_a_refusal_changes_nothing(module, embedded):
    model = ingot.load(embedded)
    for values, message in [
        ({"q.wieght": torch.ones(1)}, "there is no weight 'q.wieght'"),
        ({"q.bias": torch.ones(161)}, r"'q.bias' has shape \[161\], expected \[160\]"),
        ({"q.bias": torch.ones(160).half()}, "'q.bias' has dtype float16, expected float32"),
        ({"gain": torch.ones(160)}, "'gain' was folded with 'base'"),
        ({"head.weight": torch.ones(7, 160), "embed.weight": torch.zeros(7, 160)}, "tied"),
    ]:
        with pytest.raises(ingot.InputError, match=message):
            model.load_weights({"k.bias": torch.ones(160)} | values)
    assert_agrees(model, module)


C_PROGRAM = r"""
#include "model.h"
#include <stdio.h>

int main(void) {
  static float bias[160], total[160];
  int64_t size = 160;
  const char *names[] = {"q.bias", "total"};
  DLTensor values[2] = {{bias, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0}};
  ingot_error error;
  ingot_model *model;
  ingot_context *context;
  values[1] = values[0];
  bias[7] = 42;
  if (model_load(NULL, &model, &error) || ingot_weights_write(model, names, values, 2, &error) ||
      ingot_context_create(model, NULL, &context, &error))
    return puts(error.message);
  values[1].data = total;
  ingot_state_read(context, "total", &values[1], NULL, NULL);
  printf("%zu %g ", model_get_api()->info->num_weights, total[7]);
  names[1] = names[0];
  ingot_weights_write(model, names, values, 2, &error);
  puts(error.message);
  return 0;
}
"""


def test_from_c_with_a_strict_compiler(module, embedded, tmp_path, monkeypatch):
    compiler = shutil.which("clang-22") or "cc"
    monkeypatch.setenv("INGOT_CC", compiler)
    archive = next(embedded.parents[1].glob("*/model.pt2"))
    options = "--target", "cpu", "--weights", "external"
    run_ingot("compile", archive, "-o", tmp_path / "libmodel.a", *options)
    (tmp_path / "main.c").write_text(C_PROGRAM)
    command = [compiler, "-std=c99", "-static", "main.c", "libmodel.a", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run(tmp_path / "a.out", cwd="/", capture_output=True, text=True).stdout
    assert printed == f"{len(module.state_dict())} 42 the weight 'q.bias' is given twice\n"


def with_header(header: object, data: bytes = b"") -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_a_bad_file_is_named(external):
    file = file_of(external)
    good, tensors = file.read_bytes(), {k: v.clone() for k, v in load_file(file).items()}
    entry = {"dtype": "F32", "shape": [160], "data_offsets": [0, 640]}
    cases = [
        (b"", "not a safetensors file"),
        (good[:100], "truncated inside its header"),
        (good[:-1], "truncated"),
        (good.replace(b'"ingot.format":"1"', b'"ingot.format":"2"'), "format 2, which is newer"),
        (with_header({"q.bias": entry | {"shape": [2**62, 8]}}), "do not fit its shape"),
        (with_header({"q.bias": entry | {"dtype": "C64"}}), "a dtype that ingot does not read"),
        (with_header({ODD_NAME: entry}, bytes(640)), "😀' has dtype float32, expected int16"),
    ]
    whole = json.dumps({ODD_NAME: entry}).encode()
    cases += [(with_header(whole[:end], bytes(640)), "damaged") for end in range(1, len(whole))]
    for contents, message in cases:
        file.write_bytes(contents)
        with pytest.raises(ingot.InputError, match=message):
            ingot.load(external)
    save_file({name: value for name, value in tensors.items() if name != "right"}, file)
    with pytest.raises(ingot.InputError, match="the weight 'right' is missing"):
        ingot.load(external)
    file.unlink()
    with pytest.raises(ingot.InputError, match=f"cannot read the weights file {file}"):
        ingot.load(external)


def test_overwriting_the_file_does_not_reach_a_loaded_model(module, external):
    model = ingot.load(external)
    file_of(external).write_bytes(b"gone")
    assert_agrees(model, module)
    with pytest.raises(ingot.InputError, match="has been overwritten"):
        model.load_weights({"gain": torch.ones(160)})
    assert_agrees(model, module)


def test_a_hard_link_does_not_take_the_first_ones_weights(module, external, tmp_path):
    link = tmp_path / external.name
    link.hardlink_to(external)
    save_file(load_file(file_of(external)) | fresh(module, "gain"), file_of(link))
    (tmp_path / "alias.so").symlink_to(external)
    with ingot.load(external), ingot.load(tmp_path / "alias.so"):
        with pytest.raises(ingot.InputError, match=r"already loaded as .*moved here"):
            ingot.load(link)
        assert_agrees(ingot.load(link, weights=file_of(link)), module)


def test_a_run_sees_old_weights_or_new_ones(module, embedded, target):
    if target != "cpu":
        pytest.skip("drives a second context with host tensors")
    model, given = ingot.load(embedded), inputs()
    versions = [fresh(module, "q.weight", "v.bias", "left") for _ in range(2)]
    answers = []
    for version in versions:
        model.load_weights(version)
        answers.append(model(*given)[0])
    # Python's lock would keep the threads apart before the library's could.
    writer = copy.copy(model._library)
    writer.lock = threading.RLock()
    other = ingot.Model(writer)
    thread = threading.Thread(target=lambda: [other.load_weights(v) for v in versions * 100])
    thread.start()
    while thread.is_alive():
        result = model(*given)[0]
        assert any(torch.equal(result, answer) for answer in answers)


@pytest.mark.parametrize("flags", ["--quantize int8", "--quantize int4", "--precision bf16"])
def test_a_replaced_weight_is_packed_as_the_compiler_would(check, flags):
    def compiled(seed: int):
        torch.manual_seed(seed)
        module = nn.TransformerEncoderLayer(128, 2, 256, dropout=0, batch_first=True).eval()
        return module, check.compile(check.export(module, x), *flags.split())

    x = torch.randn(1, 3, 128)
    (_, first), (module, second) = compiled(1), compiled(2)
    model, x = check.load(first), x.to(check.device)
    expected = check.load(second)(x)
    assert not torch.equal(model(x), expected)
    model.load_weights(module.state_dict())
    assert torch.equal(model(x), expected)


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(512).bfloat16())

    def forward(self, x):
        return ((self.w * 1.1 + 0.25) * self.w).flip(0), x * torch.tensor(0.5), torch.tensor([3.0])


def test_folding_rounds_as_asked_and_literals_are_no_weights(check):
    module, x = Chain(), torch.randn(3)
    model = check.load(
        check(module, x, flags=["--numerics=eager", "--weights=external"], exact=True)
    )
    assert list(model.weights) == ["w"]
    model.load_weights(fresh(module, "w"))
    assert torch.equal(model(x.to(check.device))[0].cpu(), module(x)[0])


class Twins(nn.Module):
    """Its results are folded whole, so even the mock driver, which runs no kernel, gives them."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.ones(4, 6)), nn.Parameter(torch.ones(4, 6))

    def forward(self, x):
        return self.a.T * 2, self.b.T * 2, x


@pytest.mark.parametrize("how", ["embed", "external"])
def test_weights_that_were_equal_stay_apart_on_several_gpus(how, tmp_path: Path):
    checker = Checker("sm_80,sm_90a", tmp_path)
    library = checker.compile(checker.export(Twins(), torch.ones(1)), "--weights", how).library
    new = torch.randn(4, 6)
    save_file({"b": new}, tmp_path / "b.safetensors")
    save_file({"x": torch.ones(1)}, tmp_path / "in.safetensors")
    files = [tmp_path / f"{name}.safetensors" for name in ("b", "in", "out")]
    run_on_mock(
        compiler_path(), "run", library, "--weights", files[0], "-i", files[1], "-o", files[2]
    )
    outputs = load_file(files[2])
    assert torch.equal(outputs["output_0"], torch.full((6, 4), 2.0))
    assert torch.equal(outputs["output_1"], new.T * 2)
