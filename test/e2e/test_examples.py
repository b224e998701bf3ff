"""The C examples, built and run as examples/README.md says."""

import runpy
import subprocess
import sys

import pytest
import torch
import transformers as hf

from bench.toolchain import ROOT
from commands import output_of
from harness import run_ingot

EXAMPLES = ROOT / "examples"
TRANSFORMER = EXAMPLES / "transformer" / "transformer.pt2"


def build(check, folder, archive, source, *flags):
    name, program = archive.stem, folder / "example"
    run_ingot("compile", archive, "-o", folder / f"lib{name}.so", "--target", check.target, *flags)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror"
    paths = f"-I{folder}", f"-I{ROOT / 'include'}", f"-L{folder}", f"-Wl,-rpath,{folder}"
    output_of("cc", *strict, source, *paths, f"-l{name}", "-lm", "-o", program)
    check.require_device()
    return program


def test_transformer(check, tmp_path):
    printed = output_of(build(check, tmp_path, TRANSFORMER, TRANSFORMER.with_name("main.c")))
    pairs = [line.strip().split(" -> ") for line in printed.splitlines() if "->" in line]
    assert len(pairs) == 4
    assert all(sorted(given) == list(answer) for given, answer in pairs)
    assert "The logits match" in printed


def test_the_archive_holds_no_absolute_path():
    assert b'File \\"export.py' in TRANSFORMER.read_bytes()
    assert b'File \\"/' not in TRANSFORMER.read_bytes()


@pytest.mark.pretrained
def test_embeddings(check, tmp_path):
    script, archive = EXAMPLES / "embeddings" / "prepare.py", tmp_path / "minilm.pt2"
    sentences = [
        "A cat sleeps on the sofa.",
        "The kitten is napping on a couch in the café.",
        "Interest rates rose.",
    ]
    prepare = runpy.run_path(str(script))
    prepare["export"](archive)
    program = build(check, tmp_path, archive, script.with_name("embed.c"))
    printed = output_of(program, stdin=output_of(sys.executable, script, "tokenize", *sentences))
    rows = [line.split(maxsplit=len(sentences)) for line in printed.splitlines()]
    assert [row.pop() for row in rows] == sentences
    similarities = torch.tensor([list(map(float, row)) for row in rows])

    tokenizer = hf.AutoTokenizer.from_pretrained(prepare["MODEL"])
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    vectors = prepare["Embedder"]().eval()(batch["input_ids"], batch["attention_mask"])
    torch.testing.assert_close(similarities, vectors @ vectors.T, rtol=0, atol=1e-4)
    assert similarities[0, 1] > similarities[0, 2] + 0.3

    for bad, message in ("101 x 102\ttext\n", "not a number"), ("101 99999\ttext\n", "range"):
        refused = subprocess.run([program], input=bad, capture_output=True, text=True)
        assert refused.returncode == 1
        assert message in refused.stderr


def eager_losses(model, text, steps):
    """The same rows and settings as train.c."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01)
    windows, losses = torch.tensor(list(text)).unfold(0, 65, 1), []
    for step in range(steps):
        loss = model(windows[(step * 8 + torch.arange(8)) * 7919 % len(windows)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def test_the_training_loss_follows_eager_for_100_steps(check, tmp_path):
    example, archive = EXAMPLES / "train", tmp_path / "bytes.pt2"
    script, text = runpy.run_path(str(example / "export.py")), example / "opticks.txt"
    script["export"](archive)
    program = build(
        check, tmp_path, archive, example / "train.c", "--train", "--optimizer", "adamw"
    )

    def train(*arguments):
        return output_of(program, text, *arguments).splitlines()

    lines = train("100")
    losses = torch.tensor([float(line.split()[-1]) for line in lines])
    expected = eager_losses(script["ByteModel"](), text.read_bytes(), 100)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    assert losses[-1] < 0.6 * losses[0]
    checkpoint = tmp_path / "bytes.safetensors"
    assert train("7", checkpoint) + train("5", checkpoint) == lines[:12]
