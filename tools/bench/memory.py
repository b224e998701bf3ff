"""Measures the anonymous memory that compiling a large model takes, and checks the library.

    python tools/bench/memory.py                                 # 16 GB, on the CPU
    python tools/bench/memory.py --target sm_90a --flags="--quantize int4"

The model is a Llama whose matrices are overlapping windows of one array of random numbers. The
archive holds each in full, while this process needs little more memory than the largest takes.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

# Python put this folder first; the package needs its parent.
if __name__ == "__main__":
    _TOOLS = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(_TOOLS), str(_TOOLS.parent / "runtime" / "python")]

import ingot
from bench.accuracy import compare
from bench.toolchain import compiler_path

# The hidden size, the feed-forward size, the layers and the vocabulary.
SHAPES = {
    "llama-8b": (4096, 14336, 32, 128256),
    "wide": (8192, 131072, 1, 32768),  # Three matrices of 2 GiB
    "tiny": (512, 1024, 2, 1024),
}
LIMIT_BYTES = 2e9


class Llama(torch.nn.Module):
    """Has the same values in every dtype."""

    def __init__(self, shape: str, dtype: torch.dtype) -> None:
        super().__init__()
        hidden, ffn, layers, vocab = SHAPES[shape]
        config = transformers.LlamaConfig(
            hidden_size=hidden,
            intermediate_size=ffn,
            num_hidden_layers=layers,
            vocab_size=vocab,
            num_attention_heads=hidden // 128,
            num_key_value_heads=hidden // 512,
            use_cache=False,
        )
        with torch.device("meta"):
            self.llama = transformers.LlamaForCausalLM(config)
        self.llama.model.rotary_emb = type(self.llama.model.rotary_emb)(config)
        blanks = self.llama.state_dict()
        # The period and the step are primes, so no two rows line up.
        period, step = 4_194_301, 4099
        values = torch.randn(period, generator=torch.Generator().manual_seed(0)) * hidden**-0.5
        needed = max(blank.numel() for blank in blanks.values()) + step * len(blanks)
        pool = values.bfloat16().to(dtype).repeat(needed // period + 1).view(torch.uint8).numpy()

        def window(index: int, blank: torch.Tensor) -> torch.Tensor:
            if blank.ndim == 1:
                return torch.ones(blank.shape, dtype=dtype)
            # A view would be saved as a part of one shared storage.
            at = index * step * dtype.itemsize
            return torch.frombuffer(pool, dtype=dtype, count=blank.numel(), offset=at).view_as(
                blank
            )

        tensors = {name: window(index, blanks[name]) for index, name in enumerate(blanks)}
        self.llama.load_state_dict(tensors, assign=True)
        self.eval().requires_grad_(False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.llama(ids).logits
        return logits


def anonymous_bytes(pid: int, parent_program: Path | None = None) -> int:
    """Of a process and its descendants. Files that are kept in memory, as by tmpfs, count too."""
    process = Path(f"/proc/{pid}")
    try:
        # Until it has started its own program, a child shows its parent's memory as its own.
        if (program := (process / "exe").readlink()) == parent_program:
            return 0
        sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+) kB", (process / "status").read_text())
        children = " ".join(file.read_text() for file in process.glob("task/*/children")).split()
    except OSError:
        return 0
    below = sum(anonymous_bytes(int(child), program) for child in children)
    return 1024 * sum(map(int, sizes)) + below


def compile_peak(*arguments: object) -> int:
    """Runs `ingot compile`, and gives the most anonymous memory that it was seen with."""
    peak = 0
    with subprocess.Popen([str(compiler_path()), "compile", *map(str, arguments)]) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_bytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"ingot compile exited with {process.returncode}")
    return peak


def check(library: Path, shape: str, ids: torch.Tensor, device: str) -> None:
    started = time.monotonic()
    model = ingot.load(library)
    print(f"  loaded in {time.monotonic() - started:.1f} s", flush=True)
    ours = model(ids.to(device)).cpu()
    eager, wide = (Llama(shape, dtype)(ids) for dtype in (torch.bfloat16, torch.float32))
    errors = [(result - wide).norm() / wide.norm() for result in (ours, eager)]
    print(f"  error against float32: {errors[0]:.4f}, and eager's {errors[1]:.4f}", flush=True)
    compare("logits", ours, eager, wide)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--shape", default="llama-8b", choices=SHAPES)
    add("--target", action="append", help="what to compile for (default: cpu); may be repeated")
    add("--flags", action="append", help="more for ingot, to be measured too; may be repeated")
    add("--folder", type=Path, help="where there is room for twice the weights")
    options = parser.parse_args()

    ids = torch.tensor([[1, 1000, 17, 512]])
    peaks: list[int] = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(
            torch.export.export(Llama(options.shape, torch.bfloat16), (ids,)), archive
        )
        print(f"the archive has {archive.stat().st_size / 1e9:.2f} GB", flush=True)
        for target in options.target or ["cpu"]:
            for flags in ["", *(options.flags or [])]:
                library, started = Path(folder, f"libmodel{len(peaks)}.so"), time.monotonic()
                peaks.append(
                    compile_peak(archive, "-o", library, "--target", target, *shlex.split(flags))
                )
                seconds, size = time.monotonic() - started, library.stat().st_size
                print(f"{target} {flags}".strip(), end=": ")
                print(f"{peaks[-1] / 1e6:.0f} MB of anonymous memory", end=" ")
                print(f"and {seconds:.0f} s for {size / 1e9:.2f} GB", flush=True)
                # A flag may change what is right, as --quantize does.
                if not flags and (target == "cpu" or torch.cuda.is_available()):
                    check(library, options.shape, ids, "cpu" if target == "cpu" else "cuda")
                for output in set(Path(folder).iterdir()) - {archive}:
                    output.unlink()
    if not all(peaks):
        print("this system does not report RssAnon, so no memory was measured")
    return 0 if all(0 < peak < LIMIT_BYTES for peak in peaks) else 1


if __name__ == "__main__":
    sys.exit(main())
