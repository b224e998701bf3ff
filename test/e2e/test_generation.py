"""examples/generate: a pretrained model behind two entry points that share a key/value cache."""

import re
import runpy
import subprocess

import pytest
import tokenizers
import torch
import transformers as hf

from bench.toolchain import ROOT
from harness import run_ingot

pytestmark = pytest.mark.pretrained

EXAMPLE = ROOT / "examples" / "generate"
LIBRARIES = "-lsentencepiece", "-lpcre2-8"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(EXAMPLE / "export.py"))


def build(source, program, *options):
    strict = "-std=c++17", "-Wall", "-Wextra", "-Werror"
    subprocess.run(["c++", *strict, source, *options, *LIBRARIES, "-o", program], check=True)


TOKENIZE = """
#include "Tokenizer.h"
#include <iostream>
int main(int argc, char **argv) {
  Tokenizer tokenizer;
  std::vector<int64_t> tokens;
  if (argc != 3 || !tokenizer.load(argv[1]) || !tokenizer.encode(argv[2], tokens))
    return 1;
  for (int64_t token : tokens)
    std::cout << token << ' ';
  std::cout << '\\n';
  for (int64_t token : tokens)
    std::cout << tokenizer.decode(token);
}
"""


def test_the_tokenizer_agrees_with_the_models_own(script, tmp_path):
    script["export_tokenizer"](tmp_path)
    (tmp_path / "tokenize.cpp").write_text(TOKENIZE)
    build(tmp_path / "tokenize.cpp", tmp_path / "tokenize", f"-I{EXAMPLE}")
    # Not AutoTokenizer: in transformers 5.17 it drops the step that splits off digits.
    tokenizer = tokenizers.Tokenizer.from_pretrained(script["MODEL"])
    for text in (
        "We'll meet   at 10:45,  2 days\n\n  later in the café: 你好 🙂 ½ don't!!! ",
        (ROOT / "docs" / "development.md").read_text(),
        (ROOT / "tools" / "dev").read_text(),
    ):
        command = [tmp_path / "tokenize", tmp_path / "tokenizer.model", text]
        ids, _, decoded = subprocess.check_output(command, text=True).partition("\n")
        assert list(map(int, ids.split())) == tokenizer.encode(text).ids
        assert decoded == text


def test_greedy_generation_equals_transformers(script, check, tmp_path):
    script["export_tokenizer"](tmp_path)
    script["export_model"](tmp_path, torch.float32)
    entries = [f"{name}={tmp_path / name}.pt2" for name in ("prefill", "decode")]
    run_ingot("compile", *entries, "-o", tmp_path / "libsmollm.so", "--target", check.target)
    paths = f"-I{tmp_path}", f"-I{ROOT / 'include'}", f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}"
    build(EXAMPLE / "generate.cpp", tmp_path / "generate", *paths, "-lsmollm")
    check.require_device()

    def generate(*arguments):
        command = [tmp_path / "generate", tmp_path / "tokenizer.model", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    tokenizer = hf.AutoTokenizer.from_pretrained(script["MODEL"])
    model = hf.AutoModelForCausalLM.from_pretrained(script["MODEL"], dtype=torch.float32)
    lengths = []
    for prompt in "Explain in 3 steps how iron is cast.", "What is the capital of France?":
        chat = [{"role": "user", "content": prompt}]
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        count = given["input_ids"].shape[1]
        expected = model.generate(**given, max_new_tokens=64, do_sample=False)[0, count:]
        lengths.append(len(expected))
        done = generate(prompt, "64")
        assert done.returncode == 0, done.stderr
        assert done.stdout == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
        assert re.match(rf"{count} prompt tokens .* tokens per second", done.stderr)
    # One answer runs to the limit, and the other ends by itself.
    assert lengths[0] == 64 > lengths[1]

    refused = generate("word " * 600)
    assert refused.returncode == 1
    assert "no room" in refused.stderr
