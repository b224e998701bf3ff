"""Sharded libraries against unsharded eager, on real MPI ranks.

INGOT_SHARD_SEEDS=0:2000 tools/dev test test/e2e/test_sharding.py -k random
"""

import collections
import functools
import os
import random
import re
import warnings

import pytest
import torch
import transformers as hf
from safetensors.torch import save_file
from torch.export import Dim

import ingot
from bench.accuracy import Copier, compare
from generator.moves import generate
from generator.search import _Bundle, _can_export
from gradients import _compare_gradient, _cotangent, _differentiate, export
from harness import Call, Checker, Compiled, run_ingot
from oracle import run_eager, run_wide
from ranks import Ranks
from sharded_models import (
    BERT_PLAN,
    LLAMA_PLAN,
    Bert,
    Cached,
    Logits,
    Loss,
    Mlp,
    export_entries,
    llama,
    write_plan,
)


@pytest.fixture(scope="module")
def ranks():
    started = {}
    yield lambda count: started.get(count) or started.setdefault(count, Ranks(count))
    for each in started.values():
        each.stop()


class ShardChecker(Checker):
    """Runs each library on as many ranks as its mesh has."""

    def __init__(self, folder, ranks):
        super().__init__("cpu", folder)
        self.ranks = ranks

    def shard(self, archive, mesh, plan="auto", *flags):
        plan = plan if plan == "auto" else write_plan(self._folder, plan)
        *flags, archive = *flags, *(archive if isinstance(archive, list) else [archive])
        return self.compile(archive, *flags, "--mesh", mesh, "--shard", plan)

    def load(self, compiled: Compiled, **options):
        return self.ranks(sharding(compiled)["ranks"]).load(compiled.library, **options)


@pytest.fixture
def check(tmp_path, ranks):
    return ShardChecker(tmp_path, ranks)


def sharding(compiled):
    return compiled.inspect()["sharding"]


def collectives(compiled, entry="forward"):
    calls = sharding(compiled)["collectives"]
    return collections.Counter(call["kind"] for call in calls if call["entry"] == entry)


def parts(compiled):
    return {tensor["name"]: tensor for tensor in sharding(compiled)["tensors"]}


def part_of(whole, tensor, coordinates):
    """Cuts a tensor as docs/sharding.md says that the metadata describes."""
    for split in tensor["splits"]:
        axis, period, chunk = split["axis"], split["period"], split["chunk"]
        runs = whole.movedim(axis, -1).unflatten(-1, (-1, period))
        start = coordinates[split["mesh_axis"]] // split["copies"] * chunk
        runs = runs[..., start : start + chunk]
        whole = (
            torch.nn.functional.pad(runs, (0, chunk - runs.shape[-1])).flatten(-2).movedim(-1, axis)
        )
    return whole


def coordinates_of(compiled):
    mesh = sharding(compiled)["mesh"]
    grid = torch.cartesian_prod(*(torch.arange(axis["size"]) for axis in mesh)).view(-1, len(mesh))
    return [dict(zip([axis["name"] for axis in mesh], at, strict=True)) for at in grid.tolist()]


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    """Llama with a cache, its archives, and a prompt with the steps after it."""
    torch.manual_seed(0)
    module = Cached(llama())
    pristine = Copier().module(module)
    tokens = torch.randint(101, (1, 10))
    calls = [Call((tokens[:, :7], torch.tensor([0])))]
    calls += [Call((tokens[:, i : i + 1], torch.tensor([i]))) for i in (7, 8, 9)]
    entries = export_entries(module, tmp_path_factory.mktemp("llama"))
    return entries, list(
        zip(calls, run_eager(pristine, calls), run_wide(pristine, calls), strict=True)
    )


def generate_with(model, steps):
    for call, eager, wide in steps:
        entry = model.entry("decode" if call.args[0].shape[1] == 1 else "prefill")
        compare("logits", entry(*call.args), eager.outputs, wide.outputs)
        for name, value in model.state().items():
            compare(name, value, eager.state[name], wide.state[name])


@pytest.mark.parametrize("count", [2, 4])
def test_llama_with_its_cache(check, generator, count):
    entries, steps = generator
    compiled = check.shard(entries, f"tp={count}", LLAMA_PLAN)
    generate_with(check.load(compiled), steps)

    for entry in "prefill", "decode":
        assert collectives(compiled, entry) == {"all_reduce": 2 * 2}
    assert len(parts(compiled)) == 2 * (7 + 2)
    for name, tensor in parts(compiled).items():
        # There are two heads of keys and values.
        shares = 2 if any(word in name for word in ("k_proj", "v_proj", "cache")) else count
        assert tensor["rank_bytes"] * shares == tensor["bytes"], name
    whole = check.compile(*entries).inspect()["weight_bytes"]
    saved = sum(
        t["bytes"] - t["rank_bytes"] for t in parts(compiled).values() if t["kind"] == "weight"
    )
    assert compiled.inspect()["weight_bytes"] == whole - saved
    assert parts(check.shard(entries, f"tp={count}")) == parts(compiled)


def test_state_and_weights_move_to_another_mesh(check, generator, tmp_path):
    entries, steps = generator
    four = check.shard(entries, "tp=4", LLAMA_PLAN, "--weights", "external")
    model = check.load(four)
    generate_with(model, steps[:2])
    state = model.state()

    plan = {name: {"tp": style, "dp": "Shard(1)"} for name, style in LLAMA_PLAN.items()}
    plan = {f"{name}.weight": placements for name, placements in plan.items()}
    other = check.shard(entries, "dp=2,tp=2", plan, "--weights", "external")
    (weights,) = four.library.parent.glob("*.safetensors")
    next(other.library.parent.glob("*.safetensors")).unlink()
    model = check.load(other, weights=str(weights))
    model.load_state(state)
    generate_with(model, steps[2:3])

    alone = ingot.load(check.compile(*entries).library)
    alone.load_state(model.state())
    generate_with(alone, steps[3:])


def test_bert(check):
    module = Bert()
    calls = [
        Call((torch.randint(101, shape), (torch.arange(shape[1]) < 7).long().repeat(shape[0], 1)))
        for shape in ((3, 9), (4, 5), (1, 12))
    ]
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=2, max=64)}
    archive = check.export(module, *calls[0].args, dynamic_shapes=(sizes, sizes))
    for mesh in "tp=2", "tp=4":
        compiled = check.shard(archive, mesh, BERT_PLAN)
        assert collectives(compiled) == {"all_reduce": 1 + 2 * 2}
        check.compare(compiled, module, calls)
    compiled = check.shard(archive, "dp=2,tp=2")
    assert collectives(compiled) == {"all_reduce": 2 * 2, "all_gather": 2}
    check.compare(compiled, module, calls)

    outside = calls[0].args[0].clone()
    outside[2, 3] = 101
    for mesh, plan in ("tp=2", BERT_PLAN), ("dp=2", "auto"):
        model = check.load(check.shard(archive, mesh, plan))
        for failure in model.each("__call__", [(outside, calls[0].args[1])] * 2):
            assert isinstance(failure, ingot.FaultError) and "out of range" in str(failure)
        for failure in model.each("__call__", [call.args for call in calls[:2]]):
            assert "the ranks disagree" in str(failure)
        compare(
            "after a fault",
            model(*calls[0].args)[1],
            *[run(module, calls)[0].outputs[1] for run in (run_eager, run_wide)],
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_uneven_mlp(check, dtype):
    module, x = Mlp().to(dtype), torch.randn(3, 7, dtype=dtype)
    archive = check.export(module, x)
    plan = {"up": "colwise", "down": "rowwise"}
    for mesh, more in ("tp=2", {}), ("tp=4", {}), ("dp=2,tp=2", {"x": {"dp": "Shard(0)"}}):
        compiled = check.shard(archive, mesh, plan | more)
        assert collectives(compiled)["all_reduce"] == 1
        check.compare(compiled, module, [Call((x,))])

    model = check.load(compiled)
    torch.nn.init.normal_(module.up.weight)
    model.load_weights({"up.weight": module.up.weight.detach().T.contiguous().T})
    compare(
        "replaced",
        model(x),
        *[run(module, [Call((x,))])[0].outputs for run in (run_eager, run_wide)],
    )


def gpt2():
    """Its projections are transposed, and one of them makes queries, keys and values."""
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 4, "vocab_size": 101, "initializer_range": 0.2}
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()


@pytest.mark.parametrize(
    "build",
    [
        gpt2,
        functools.partial(llama, 4, 1, num_hidden_layers=1),
        functools.partial(llama, 6, 3, num_hidden_layers=1, attn_implementation="eager"),
    ],
    ids=["packed", "one head of keys", "written out and uneven"],
)
def test_heads(check, build):
    module, tokens = Logits(build()), torch.randint(101, (2, 6))
    archive = check.export(module, tokens)
    for mesh in "tp=2", "tp=4":
        compiled = check.shard(archive, mesh)
        assert collectives(compiled) == {"all_reduce": 2}
        check.compare(compiled, module, [Call((tokens,))])


def test_sequence_parallel_and_a_divided_vocabulary(check):
    module, tokens = Logits(llama(num_hidden_layers=1)), torch.randint(101, (2, 7))
    plan = LLAMA_PLAN | {
        "*norm": "sequence_parallel",
        "embed_tokens": "rowwise",
        "lm_head": "colwise",
    }
    compiled = check.shard(check.export(module, tokens), "tp=2", plan)
    assert collectives(compiled) == {"reduce_scatter": 3, "all_gather": 4}
    check.compare(compiled, module, [Call((tokens,))])


def test_local_inputs_and_outputs(check):
    x, y, w = torch.randn(5, 6), torch.randn(5, 6), torch.randn(6, 3)
    archive = check.export(lambda x, y, w: (x + y, x @ w), x, y, w)
    placements = {"x": "Shard(1)", "y": "Partial", "output_0": "Shard(0)", "output_1": "Partial"}
    plan = {"format": 1, "placements": placements, "local": list(placements)}
    compiled = check.shard(archive, "tp=2", plan)
    assert collectives(compiled) == {"reduce_scatter": 1, "all_to_all": 1}
    cut = [functools.partial(part_of, coordinates=at) for at in coordinates_of(compiled)]
    given = [(part(x, parts(compiled)["x"]), y / 2, w) for part in cut]
    results = check.load(compiled).each("__call__", given)
    for part, (total, _) in zip(cut, results, strict=True):
        assert torch.equal(total, part(x + y, parts(compiled)["output_0"]))
    torch.testing.assert_close(results[0][1] + results[1][1], x @ w)


@pytest.mark.parametrize(
    "build", [functools.partial(llama, num_hidden_layers=1), gpt2], ids=["llama", "gpt2"]
)
def test_gradients(check, build):
    module, tokens = Loss(build()), torch.randint(101, (6, 5))
    eager = _differentiate(Copier().module(module), (tokens,))
    wide = _differentiate(Copier(torch.float64).module(module), (tokens,), eager)
    archive = export(check, module, tokens)
    whole = {"tokens": {"dp": "Shard(0)"}, "*.weight": {"dp": "Shard(0)"}}
    for mesh, plan in ("dp=2", "auto"), ("dp=4", "auto"), ("dp=2,tp=2", "auto"), ("dp=2", whole):
        compiled = check.shard(archive, mesh, plan, "--train")
        model, described = check.load(compiled), parts(compiled)
        if plan == "auto":
            # The loss is summed, each gradient once, and a layer's activations twice in each pass.
            axes = collections.Counter(
                call["mesh_axis"] for call in sharding(compiled)["collectives"]
            )
            assert axes["tp"] == (4 if "tp" in mesh else 0)
            assert collectives(compiled, "backward").keys() == {"all_reduce"}
        compare("the loss", model(tokens), eager.outputs[0], wide.outputs[0])
        tangent = _cotangent(0, eager.outputs[0], torch.float32)
        found = model.each("backward", [(tangent,)] * model.count)
        for at, gradients in zip(coordinates_of(compiled), found, strict=True):
            assert gradients.keys() == eager.of_parameters.keys()
            for name, gradient in gradients.items():
                cut = described.get(name, {"splits": []})
                references = (part_of(each.of_parameters[name], cut, at) for each in (eager, wide))
                _compare_gradient(f"{mesh}: {name}", gradient, *references)


def test_training_steps_and_a_checkpoint_on_another_mesh(check):
    module, x = Mlp(), torch.randn(5, 7)
    module.up.weight.data = module.up.weight.data.T.contiguous().T
    archive = export(check, module, x)
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.01)
    state = {}
    for mesh in "dp=2,tp=2", "tp=4":
        model = check.load(check.shard(archive, mesh, "auto", "--train", "--optimizer", "adamw"))
        model.load_state(state)
        for _ in range(2):
            optimizer.zero_grad()
            module(x).sum().backward()
            optimizer.step()
            model(x)
            gradients = model.each("backward", [(torch.ones(5, 5),)] * 4)
            assert model.each("step", [(each,) for each in gradients], lr=0.01) == [None] * 4
        state = model.state()
        for name, parameter in module.named_parameters():
            torch.testing.assert_close(state[name], parameter.detach())
            torch.testing.assert_close(
                state[f"optimizer.exp_avg.{name}"],
                optimizer.state[parameter]["exp_avg"],
                rtol=1e-3,
                atol=1e-4,
            )
    held = [each["up.weight"] for each in model.each("named_parameters", [()] * 4)]
    assert torch.equal(torch.cat(held)[:13], state["up.weight"])


class Branches(Mlp):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, super().forward, lambda x: x[:, :5].cos(), (x,))
        return (super().forward(x) + y)[x[:, 0] > 0]


def test_branches_and_sizes_that_depend_on_data(check):
    module = Branches()
    calls = [Call((torch.randn(5, 7) + shift,)) for shift in (1, -1, 0)]
    plan = {"up": "colwise", "down": "rowwise", "x": {"dp": "Shard(0)"}}
    check.compare(
        check.shard(check.export(module, *calls[0].args), "dp=2,tp=2", plan), module, calls
    )


def test_a_meta_export_takes_its_checkpoint_when_it_loads(check, tmp_path):
    module, calls = Mlp(), [Call((torch.randn(3, 7),))]
    save_file(module.state_dict(), tmp_path / "checkpoint.safetensors")
    with torch.device("meta"):
        archive = check.export(Mlp(), torch.empty(3, 7))
    compiled = check.shard(archive, "tp=2", "auto", "--weights", "external")
    with pytest.raises(ingot.IngotError, match=r"the weight 'up\.weight' is missing"):
        check.load(compiled)
    model = check.load(compiled, weights=str(tmp_path / "checkpoint.safetensors"))
    compare(
        "output",
        model(*calls[0].args),
        *(run(module, calls)[0].outputs for run in (run_eager, run_wide)),
    )


def test_experts(check):
    config = hf.MixtralConfig(
        **llama(num_hidden_layers=1).config.to_diff_dict()
        | {"num_local_experts": 4, "model_type": "mixtral"}
    )
    module, tokens = (
        Logits(hf.MixtralForCausalLM(config).bfloat16().eval()),
        torch.randint(101, (2, 6)),
    )
    compiled = check.shard(check.export(module, tokens), "tp=2", config.base_model_tp_plan)
    assert collectives(compiled) == {"all_reduce": 2}
    check.compare(compiled, module, [Call((tokens,))])


def random_plan(program, axes, chooser):
    """Places a third of the inputs, buffers, nodes and outputs."""
    outputs = next(iter(program.graph.find_nodes(op="output"))).args[0]
    buffers = program.graph_signature.inputs_to_buffers
    named = [(buffers.get(n.name, n.name), n) for n in program.graph.nodes if n.op != "output"]
    named += [(f"output_{index}", node) for index, node in enumerate(outputs)]
    plan = {}
    for name, node in named:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and chooser.random() < (
            0.8 if node.op == "placeholder" else 0.3
        ):
            choices = [f"Shard({axis})" for axis in range(value.ndim)] * 2 + ["Replicate"]
            choices += ["Partial"] * (node.name not in buffers)
            plan[name] = {axis: chooser.choice(choices) for axis in axes}
    return plan


SEEDS = range(*map(int, os.environ.get("INGOT_SHARD_SEEDS", "0:30").split(":")))


@pytest.mark.parametrize("first", SEEDS[::10])
def test_random_placements_on_random_programs(check, tmp_path, first):
    bundle = _Bundle([generate(seed) for seed in range(first, first + 10)])
    try:
        program = bundle.export()
    except Exception:
        bundle = _Bundle(list(filter(_can_export, bundle.programs)))
        program = bundle.export()
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(program, archive := tmp_path / "model.pt2")
    for mesh in "tp=2", "tp=4", "dp=2,tp=2":
        axes = [item.split("=")[0] for item in mesh.split(",")]
        plan = random_plan(program, axes, random.Random(f"{first} {mesh}"))
        # A node may leave no value of its own behind, and then cannot be placed.
        flags = (
            "--emit=prim",
            "--mesh",
            mesh,
            "--shard",
            write_plan(tmp_path, plan | {"?": "Partial"}),
        )
        errors = run_ingot("compile", archive, *flags, status=2).stderr
        gone = re.findall(r'"(.*?)" (?:matches no|.* a result of)', errors)
        assert len(set(gone)) <= len(plan) // 3
        compiled = check.shard(archive, mesh, {k: v for k, v in plan.items() if k not in gone})
        assert collectives(compiled)
        model = check.load(compiled)
        failures = bundle.differences(bundle.observe(model, model.state, "cpu"))
        assert not failures, f"{compiled.flags}\n" + "\n".join(
            f"{how}\n{p}" for p, how in failures.items()
        )
