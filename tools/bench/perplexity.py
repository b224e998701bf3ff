"""What each `--quantize` mode does to a language model's perplexity on a text file."""

import argparse
import math
import sys
import tempfile
from pathlib import Path

# Python put this folder first; the package needs its parent.
_TOOLS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(_TOOLS), str(_TOOLS.parent / "runtime" / "python")]

import torch  # noqa: E402
import transformers as hf  # noqa: E402

import ingot  # noqa: E402
from bench.case import Case, FirstOutput  # noqa: E402
from bench.modes import ENCODINGS  # noqa: E402
from bench.toolchain import ingot_output  # noqa: E402


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 file, of which the first tokens are used")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on the Hub, or a folder")
    add("--dtype", default="float32", choices=("bfloat16", "float16", "float32"))
    add("--target", default="cpu", help="what to compile for")
    add("--length", type=int, default=512, help="tokens in a window")
    add("--windows", type=int, default=8, help="how many windows, which do not overlap")
    options = parser.parse_args()
    if options.length < 2 or options.windows < 1:
        parser.error("it takes at least one window of two tokens")
    if not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    return options


def _predict(library: Path, windows: torch.Tensor, device: str) -> tuple[float, torch.Tensor]:
    """The perplexity, and the likeliest token after each."""
    model = ingot.load(library)
    losses, choices = [], []
    for window in windows.to(device):
        logits = model(window[None])[0, :-1].float()
        losses.append(torch.nn.functional.cross_entropy(logits, window[1:]).item())
        choices.append(logits.argmax(-1))
    return math.exp(sum(losses) / len(losses)), torch.cat(choices)


def main() -> None:
    options = _parse()
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    needed = options.windows * options.length
    if len(tokens) < needed:
        sys.exit(f"{options.text} has {len(tokens)} tokens, and the windows need {needed}")
    windows = torch.tensor(tokens[:needed]).view(options.windows, options.length)
    dtype = getattr(torch, options.dtype)
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    case = Case(FirstOutput(model, use_cache=False), lambda: (windows[:1].clone(),))
    device = "cpu" if options.target == "cpu" else "cuda"

    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(case.export(case.draw()), archive)
        print(f"{'weights':<10}{'library MB':>12}{'perplexity':>12}{'change':>10}{'same top':>10}")
        original = None
        for name in options.dtype, *ENCODINGS:
            library = Path(folder, f"lib{name}.so")
            flags = ("--quantize", name) if name in ENCODINGS else ()
            ingot_output("compile", archive, "-o", library, "--target", options.target, *flags)
            perplexity, choices = _predict(library, windows, device)
            original = original or (perplexity, choices)
            change, same = perplexity / original[0] - 1, (choices == original[1]).float().mean()
            size = library.stat().st_size / 1e6
            print(
                f"{name:<10}{size:12.0f}{perplexity:12.3f}{change:+10.2%}{same:10.1%}", flush=True
            )


if __name__ == "__main__":
    main()
