"""Pretrained models on real text and a real photograph."""

import pytest
import torch
import transformers as hf

from bench import pretrained

pytestmark = pytest.mark.pretrained

IMAGENET_HOUSE_CATS = range(281, 286)


def run(check, compiled, *inputs):
    return check.load(compiled)(*(tensor.to(check.device) for tensor in inputs)).cpu()


def test_gpt2(check):
    case = pretrained.build("gpt2", tiny=False, dtype=torch.float32)
    (tokens,) = case.draw()
    compiled = check(case.module, tokens, also=[case.draw()])

    # Having seen a sentence several times over, the model knows how it goes on.
    tokenizer = hf.AutoTokenizer.from_pretrained(pretrained.GPT2)
    repeated = tokenizer(" ".join([pretrained.SENTENCES[0]] * 12), return_tensors="pt")
    tokens = repeated["input_ids"][:, : tokens.shape[1]]
    predicted = run(check, compiled, tokens).argmax(-1)
    assert predicted[0, -21:-1].tolist() == tokens[0, -20:].tolist()


def test_minilm_with_dynamic_batch_and_length(check):
    case = pretrained.build("minilm", tiny=False, dtype=torch.float32)
    sentences = list(pretrained.SENTENCES)
    batches = [sentences[:1], sentences[4:7], [""], [" ".join(sentences * 3), "Iron."]]
    also = [pretrained.minilm_inputs(batch) for batch in batches]
    check(case.module, *case.draw(), dynamic_shapes=case.dynamic_shapes, also=also)


def test_resnet18(check):
    case = pretrained.build("resnet18", tiny=False, dtype=torch.float32)
    (crops,) = case.draw()
    compiled = check(case.module, crops, also=[case.draw()])
    assert all(label in IMAGENET_HOUSE_CATS for label in run(check, compiled, crops).argmax(-1))
