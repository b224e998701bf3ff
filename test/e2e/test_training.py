"""What `--train` and its flags mean to a user: names, refusals, optimizers, autograd."""

import copy
import gc
import json
import warnings

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch.export.experimental import _export_forward_backward
from torch.fx.experimental.proxy_tensor import make_fx

import ingot
from bench.accuracy import compare
from gradients import PARTITIONS, Trial, export, run_backward
from harness import run_ingot


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(11, 16, padding_idx=3)
        self.block = torch.nn.Sequential(
            torch.nn.LayerNorm(16),
            torch.nn.Linear(16, 32),
            torch.nn.GELU(),
            torch.nn.Linear(32, 16),
        )
        self.head = torch.nn.Linear(16, 11, bias=False)
        self.head.weight = self.embed.weight
        self.fixed = torch.nn.Parameter(torch.rand(16), requires_grad=False)
        self.unused = torch.nn.Parameter(torch.rand(2))

    def forward(self, tokens, noise):
        x = self.embed(tokens) * self.fixed + noise
        logits = self.head(x + self.block(x))
        return F.cross_entropy(logits, tokens), logits, logits.argmax(-1)


BLOCK = [f"block.{index}.{kind}" for index in (0, 1, 3) for kind in ("weight", "bias")]


def arguments(dtype=torch.float32):
    return torch.randint(11, (24,)), torch.randn(24, 16).to(dtype)


def on_device(check, tensors):
    return [tensor.to(check.device) for tensor in tensors]


def load(check, module, *flags, args=None):
    return check.load(
        check.compile(export(check, module, *(args or arguments())), "--train", *flags)
    )


def test_names_of_gradients(check):
    trial = Trial(check, Tied(), *arguments())

    def gradients(*flags):
        model = check.load(check.compile(trial.archive, "--train", *flags))
        return run_backward(model, trial.calls[0], check.device)[1]

    compiled = trial.run()
    everything = gradients()
    assert list(everything) == ["embed.weight", *BLOCK]
    assert everything["head.weight"] is everything["embed.weight"]
    some = gradients("--freeze", "head", "--freeze", "block.*.bias", "--input-grad", "noise")
    assert list(some) == ["noise", *BLOCK[::2]]
    for name in BLOCK[::2]:
        torch.testing.assert_close(some[name], everything[name])

    described = compiled.inspect()
    forward, backward = described["entries"]
    assert forward["outputs"][-1]["shape"] == [described["saved_bytes"]]
    names = [each["name"] for each in backward["inputs"]]
    assert names == ["tokens", "noise", "grad_output_0", "grad_output_1", "saved"]
    kernels = [kernel for kernel in described["kernels"] if kernel["entry"] == "backward"]
    assert all(kernel["origins"] for kernel in kernels)
    products = [kernel for kernel in kernels if kernel["kind"] == "gemm"]
    assert sum(any(o["module"] == "block.3" for o in k["origins"]) for k in products) >= 2
    training = described["training"]
    assert any(o["module"] == "block.1" for v in training["saved"] for o in v["origins"])
    assert any(o["module"] == "block.2" for v in training["recomputed"] for o in v["origins"])


def test_refusals(check, tmp_path):
    def refused(archive, *flags, status=2):
        command = "compile", archive, "-o", tmp_path / "lib.so", "--target", check.target
        return run_ingot(*command, *flags, status=status).stderr

    archive = export(check, Tied(), *arguments())
    for flags, message in [
        (("--freeze", "blok"), "--freeze 'blok' matches no parameter; the model has "),
        (("--checkpoint", "block.9"), "--checkpoint 'block.9' matches no module"),
        (("--input-grad", "x"), "matches no input; the model has tokens, noise"),
        (("--loss", "3"), "--loss 3 names no output"),
        (("--memory-budget", "2"), "a share from 0 to 1, or a size"),
        (("--memory-budget", "0.5", "--partition", "default"), "needs --partition min-cut"),
        (("--no-functionalize", "--partition", "min-cut"), "which --no-functionalize forbids"),
    ]:
        assert message in refused(archive, "--train", *flags)
    assert "--train" in refused(archive, "--freeze", "head")
    assert "nothing to train" in refused(archive, "--train", "--freeze", "*", status=3)
    assert "depends on nothing" in refused(archive, "--train", "--loss", "2", status=3)

    archive = export(check, lambda x: torch.floor_divide(x, 2) * x, torch.ones(3).requires_grad_())
    assert "aten.floor_divide has no gradient" in refused(archive, "--train", status=3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_eager_numerics_give_both_partitioners_the_same_bits(check, dtype):
    args = arguments(dtype)
    archive = export(check, Tied().to(dtype), *args)
    choices = [("--partition", name) for name in PARTITIONS] + [("--memory-budget", "0")]
    libraries = [check.compile(archive, "--train", "--numerics", "eager", *c) for c in choices]
    first, *others = (run_backward(check.load(each), args, check.device) for each in libraries)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    sizes = [each.inspect()["saved_bytes"] for each in libraries]
    assert sizes[0] > sizes[1] > sizes[2] == 0


class Dropping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = torch.nn.Dropout(0.25)

    def forward(self, x, values):
        uniform = torch.zeros_like(values)
        return self.drop(x), F.scaled_dot_product_attention(uniform, uniform, values, dropout_p=0.5)


@pytest.mark.parametrize(
    "flags", [("--partition", "default"), ("--checkpoint", "drop"), ("--memory-budget", "0")]
)
def test_the_backward_pass_replays_dropout(check, flags):
    args = torch.ones(64, 64).requires_grad_(), torch.eye(64)[None, None].requires_grad_()
    model = load(check, Dropping(), *flags, args=args)
    x, values = (each.detach().requires_grad_() for each in on_device(check, args))
    # The first call's gradients are taken after the generator has moved on.
    (kept, weights), (again, _) = model(x, values), model(x, values)
    assert not torch.equal(kept, again)
    assert 0.2 < (kept == 0).float().mean() < 0.3
    of_x, of_values = torch.autograd.grad(
        (kept, weights), (x, values), (torch.ones_like(x), values.detach())
    )
    torch.testing.assert_close(of_x, kept)
    torch.testing.assert_close(of_values, weights.mT)
    if flags[0] == "--memory-budget":
        assert model.metadata["saved_bytes"] <= 1024


def train(model, batches, **settings):
    losses = []
    for batch in batches:
        with torch.no_grad():
            losses.append(model(*batch)[0].item())
        model.step(model.backward(), **settings)
    return losses


@pytest.mark.parametrize(
    ("name", "eager", "settings"),
    [
        ("sgd", torch.optim.SGD, {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"lr": 0.01, "weight_decay": 0.1}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_optimizers_follow_torch(check, name, eager, settings, dtype):
    """Both get the same gradients. PyTorch's works on float32 copies, as master weights are."""
    module = Tied().to(dtype)
    flags = "--optimizer", name, "--loss", "0", "--no-decay", "*.bias"
    model = load(check, module, *flags, args=arguments(dtype))
    trained = {n: p for n, p in module.named_parameters() if n in ("embed.weight", *BLOCK)}
    references = []
    for wide in (torch.float32, torch.float64):
        masters = {n: p.detach().to(wide, copy=True) for n, p in trained.items()}
        groups = [
            {"params": [p], **({"weight_decay": 0} if n.endswith("bias") else {})}
            for n, p in masters.items()
        ]
        references.append((masters, eager(groups, **settings)))
    for _ in range(5):
        gradients = {n: torch.randn_like(p) for n, p in trained.items()}
        model.step({n: g.to(check.device) for n, g in gradients.items()}, **settings)
        for masters, optimizer in references:
            for n, master in masters.items():
                master.grad = gradients[n].to(master)
            optimizer.step()
    state = {n: value.cpu() for n, value in model.state().items()}
    for n in trained:
        master = state.get(f"optimizer.master.{n}", state[n])
        compare(n, master, references[0][0][n], references[1][0][n])
        assert torch.equal(state[n], master.to(dtype))
    launches = [k["kind"] for k in model.metadata["kernels"] if k["entry"] == "step"]
    assert len(launches) <= len(trained) + 4


def test_training_resumes_exactly(check, tmp_path):
    module = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3)
    ).to(torch.bfloat16, memory_format=torch.channels_last)
    module.register_forward_hook(lambda _, __, y: (y.float().sin().mean(),))
    batches = [(torch.randn(3, 2, 5, 5).bfloat16(),) for _ in range(6)]
    compiled = check.compile(export(check, module, *batches[0]), "--train", "--optimizer", "adamw")
    model, resumed, path = check.load(compiled), check.load(compiled), tmp_path / "a.safetensors"
    batches = [on_device(check, batch) for batch in batches]
    train(model, batches[:3], lr=0.01)
    model.save_state(path)
    saved = safetensors.torch.load_file(path, device=check.device)
    torch.testing.assert_close({n: saved[n] for n in model.state()}, model.state(), rtol=0, atol=0)
    resumed.load_state(path)
    assert train(resumed, batches[3:], lr=0.01) == train(model, batches[3:], lr=0.01)
    torch.testing.assert_close(resumed.state(), model.state(), rtol=0, atol=0)

    for change, message in [
        ({"0.bias": torch.zeros(5, dtype=torch.bfloat16)}, "'0.bias' has shape"),
        ({"other": torch.zeros(1)}, "'other', which is no state"),
    ]:
        safetensors.torch.save_file({**saved, **change}, tmp_path / "bad.safetensors")
        with pytest.raises(ingot.InputError, match=message):
            resumed.load_state(tmp_path / "bad.safetensors")
    torch.testing.assert_close(resumed.state(), model.state(), rtol=0, atol=0)
    with pytest.raises(ingot.IngotError, match="cannot write"):
        model.save_state(tmp_path / "missing" / "a.safetensors")


def test_autograd(check):
    module, (tokens, noise) = Tied(), arguments()
    model = load(check, module, "--input-grad", "noise")
    module.to(check.device)
    tokens, noise = on_device(check, (tokens, noise))
    results = []
    for inner in (module, model):
        torch.manual_seed(1)
        before = torch.nn.Linear(16, 16).to(check.device)
        optimizer = torch.optim.SGD(torch.nn.ModuleList([before, inner]).parameters(), lr=0.01)
        for _ in range(3):
            # Two calls are outstanding, and each has an output whose gradient is never made.
            loss = inner(tokens, before(noise))[0] + inner(tokens.flip(0), noise)[1].tanh().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        results.append((loss, before.weight, dict(inner.named_parameters())["embed.weight"]))
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-5)

    loss = model(tokens, noise)[0]
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(ingot.InputError, match="were freed"):
        loss.backward()
    loss = model(tokens, noise)[0]
    optimizer.step()
    with pytest.raises(ingot.InputError, match="has changed since the forward pass"):
        loss.backward()

    weight = next(model.parameters()).detach()
    expected = weight.clone()
    model.close()
    del model, inner, optimizer, results, loss
    gc.collect()
    assert torch.equal(weight, expected)


def test_misuse_in_python(check):
    model = load(check, Tied())
    tokens, noise = on_device(check, arguments())
    with pytest.raises(ingot.InputError, match="needs a call"):
        model.backward()
    with pytest.raises(ingot.InputError, match="compile with --input-grad noise"):
        model(tokens, noise.clone().requires_grad_())[0].backward()
    model(tokens, noise)
    with pytest.raises(ingot.InputError, match=r"the outputs \[0, 1\], but got 0"):
        model.backward()
    with pytest.raises(ingot.InputError, match="has no optimizer"):
        model.step(model.backward(torch.ones((), device=check.device), None))
    noise += 1
    with pytest.raises(ingot.InputError, match="has changed"):
        model.backward(torch.ones((), device=check.device), None)


class Joint(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(8, 48), torch.nn.BatchNorm1d(6)
        self.last = torch.nn.Linear(16, 5)

    def forward(self, x, labels):
        q, k, v = self.norm(self.first(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        logits = self.last(F.silu(y)[:, -1])
        return F.cross_entropy(logits, labels), logits.detach()


def test_archives_that_hold_a_joint_graph(check, tmp_path):
    module, args = Joint(), (torch.randn(4, 6, 8), torch.randint(5, (4,)))
    parameters = dict(module.named_parameters())

    def loss_and_gradients(parameters, *args):
        buffers = {name: value.clone() for name, value in module.named_buffers()}
        loss = torch.func.functional_call(module, parameters | buffers, args)[0]
        return loss, torch.autograd.grad(loss, list(parameters.values()))

    with warnings.catch_warnings(action="ignore"):
        joint = _export_forward_backward(torch.export.export(copy.deepcopy(module), args))
        traced = make_fx(loss_and_gradients)(parameters, *args)
    torch.export.save(joint, tmp_path / "joint.pt2")
    choices = [(), ("--train", "--freeze", "last.bias"), ("--train", "--partition", "default")]
    libraries = [check.compile(tmp_path / "joint.pt2", *flags) for flags in choices]
    plain = {name: value.detach() for name, value in parameters.items()}
    libraries.append(check.compile(check.export(traced, plain, *args)))
    whole, frozen, split, flat = map(check.load, libraries)

    loss, expected = loss_and_gradients(parameters, *args)
    args = on_device(check, args)

    def assert_close(actual, wanted):
        torch.testing.assert_close(actual, wanted, check_device=False, rtol=1e-4, atol=1e-6)

    outputs = whole(*args)
    assert_close((outputs[0], outputs[2:]), (loss, expected))
    assert_close(flat({n: p.to(check.device) for n, p in plain.items()}, *args), (loss, expected))
    assert_close(split(*args)[0], loss)
    tripled = split.backward(torch.tensor(3.0, device=check.device))
    assert_close(tripled, {name: 3 * g for name, g in zip(parameters, expected, strict=True)})
    frozen(*args)
    assert_close(frozen.backward(), dict(zip(list(parameters)[:-1], expected, strict=False)))


def test_another_entry_point_sees_the_trained_parameters(check, tmp_path):
    module, x = torch.nn.Linear(4, 3), torch.randn(5, 4)
    archive, library = export(check, module, x), tmp_path / "libboth.so"
    entries = {"forward": archive, "evaluate": archive}
    ingot.compile(entries, library, target=check.target, train=True, optimizer="sgd")
    check.require_device()
    model, other = ingot.load(library), ingot.load(library)
    model(x.numpy())
    model.step(model.backward(torch.ones(5, 3).numpy()), lr=0.5)
    module(x).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()
    other.load_state_dict(model.state_dict())
    for each in (model, other):
        actual = each.entry("evaluate")(x.to(check.device))
        torch.testing.assert_close(actual.cpu(), module(x))


def test_all_targets_of_a_library_share_one_signature(check, tmp_path):
    heads = torch.randn(1, 2, 128, 64, dtype=torch.bfloat16).requires_grad_()
    archive = export(check, lambda x: F.scaled_dot_product_attention(x, x, x).sum(), heads)

    def saved_bytes(target):
        run_ingot("compile", archive, "--train", "--target", target, "-o", tmp_path / "lib.so")
        described = json.loads(run_ingot("inspect", tmp_path / "lib.so", "--json").stdout)
        assert described["entries"][1]["inputs"][-1]["shape"] == [described["saved_bytes"]]
        return described["saved_bytes"]

    assert saved_bytes("sm_80,sm_90a") == max(saved_bytes("sm_80"), saved_bytes("sm_90a"))
