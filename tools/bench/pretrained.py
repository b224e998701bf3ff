"""Three pretrained models on real inputs. They are downloaded from the Hugging Face Hub."""

from collections.abc import Callable
from pathlib import Path

import timm
import torch
import transformers as hf
from PIL import Image
from torch.export import Dim

from bench.case import Case, FirstOutput, Inputs

GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET18 = "timm/resnet18.a1_in1k"

# "Chelsea the cat" from scikit-image's sample data: CC0, photographed by Stefan van der Walt.
PHOTO = Path(__file__).parent / "data" / "cat.jpg"

SENTENCES = (
    "Iron has been cast in sand for more than two thousand years.",
    "A pattern of wood is pressed into damp sand and drawn out again, leaving a hollow of the "
    "same shape.",
    "The founder cuts channels through which the metal can run in and the air can escape.",
    "Meanwhile the furnace is charged with coke, limestone and scrap.",
    "When the iron is white hot, two workers carry the ladle across the floor and pour it in one "
    "steady stream, because a pause would leave a seam in the casting.",
    "Then everyone waits.",
    "The next morning the mould is broken open, and the sand is sieved so that it can be used "
    "again.",
    "Whatever metal is left over is poured into small bars, which are called ingots, and stacked "
    "in the yard until the furnace is lit once more.",
)


def gpt2(tiny: bool, dtype: torch.dtype) -> Case:
    model = hf.AutoModelForCausalLM.from_pretrained(GPT2, dtype=dtype)
    tokens = hf.AutoTokenizer.from_pretrained(GPT2)(" ".join(SENTENCES))["input_ids"]
    length = 16 if tiny else 128

    def draw() -> Inputs:
        start = int(torch.randint(len(tokens) - length, ()))
        return (torch.tensor([tokens[start : start + length]]),)

    return Case(FirstOutput(model, use_cache=False), draw)


def minilm_inputs(sentences: list[str]) -> Inputs:
    tokenizer = hf.AutoTokenizer.from_pretrained(MINILM)
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def minilm(tiny: bool, dtype: torch.dtype) -> Case:
    model = hf.AutoModel.from_pretrained(MINILM, dtype=dtype)
    tokens, mask = minilm_inputs(list(SENTENCES[:2] if tiny else SENTENCES))
    sizes = {0: Dim("batch", min=1, max=1024), 1: Dim("length", min=2, max=512)}

    def draw() -> Inputs:
        order = torch.randperm(len(tokens))
        return tokens[order], mask[order]

    return Case(FirstOutput(model), draw, dynamic_shapes=((sizes, sizes),))


def resnet18(tiny: bool, dtype: torch.dtype) -> Case:
    model = timm.create_model(f"hf-hub:{RESNET18}", pretrained=True).to(dtype)
    config = model.pretrained_cfg
    prepare = timm.data.create_transform(
        256, mean=config["mean"], std=config["std"], crop_pct=1.0, interpolation="bicubic"
    )
    with Image.open(PHOTO) as image:
        photo = prepare(image).to(torch.get_default_device(), dtype)

    def draw() -> Inputs:
        corners = torch.randint(256 - 224, (1 if tiny else 8, 2)).tolist()
        return (torch.stack([photo[:, y : y + 224, x : x + 224] for y, x in corners]),)

    return Case(model, draw)


MODELS: dict[str, Callable[[bool, torch.dtype], Case]] = {
    make.__name__: make for make in (gpt2, minilm, resnet18)
}


def build(name: str, tiny: bool, dtype: torch.dtype) -> Case:
    if name not in MODELS:
        raise ValueError(f"{name} is not one of {', '.join(MODELS)}")
    return MODELS[name](tiny, dtype)
