"""What can be measured. The parent process reads this, so it must not import torch."""

from dataclasses import dataclass
from pathlib import Path

MEASURE = "bench.measure:measure"


@dataclass(frozen=True)
class Mode:
    summary: str
    # A module with `build(name, tiny, dtype) -> Case`.
    builder: str
    cases: tuple[str, ...]
    peers: tuple[str, ...] = ("eager",)
    target: str = "sm_90a"
    dtype: str = "bfloat16"
    # A lone kernel is shorter than a call from Python, so only the device's time means anything.
    device_time: bool = False
    # How many cases fit at once on an 80 GB GPU, with their references and peers.
    group: int = 16
    # What measures a case. Any other than this one compiles its peers itself.
    job: str = MEASURE


# Each function of workloads.py, and the peer that `--peers best` compiles for it. For the suite,
# that is the fastest of `--peers all` on an H100 with torch 2.11. AOTInductor cannot compile the
# mixture of experts. A dynamic case is measured against ingot's own static library.
SUITE = {
    "llama_decode": "aoti",
    "llama_prefill": "aoti-tuned",
    "bert_b1": "aoti-tuned",
    "bert_b32": "aoti",
    "gpt2": "aoti",
    "moe_prefill": "compile-tuned",
    "vit": "aoti",
    "resnet50": "aoti",
}
WORKLOADS = SUITE | {
    "llama_decode_b8": "aoti",
    "llama_decode_b32": "aoti",
    "qwen3_decode": "aoti",
    "qwen3_prefill": "aoti",
    "whisper_encoder": "aoti",
    "bert_b32_dynamic": "static",
    "gpt2_dynamic": "static",
}

# Any workload takes such a suffix, which compiles it with `--quantize`.
ENCODINGS = ("int8", "int4", "fp8")
QUANTIZED = tuple(f"llama_decode-{encoding}" for encoding in ENCODINGS)

# The cases that arithmetic bounds, not latency. Their mean is reported apart.
THROUGHPUT = ("llama_prefill", "bert_b32", "gpt2", "moe_prefill", "vit", "resnet50")

# fmt: off
MODES = {
    "suite": Mode(
        "whole models, beside eager and AOTInductor",
        "bench.workloads",
        tuple(SUITE),
        group=8,
    ),
    "gemm": Mode(
        "the suite's large matrix products, beside cuBLAS (cases are MxNxK[-kn])",
        "bench.gemm",
        ("2048x2048x2048", "2048x512x2048", "2048x8192x2048", "2048x2048x8192",  # llama_prefill
         "16384x768x768", "16384x3072x768", "16384x768x3072",  # bert_b32
         "8192x2304x768-kn", "8192x768x768-kn", "8192x3072x768-kn", "8192x768x3072-kn",  # gpt2
         "8192x50257x768",
         "12608x2304x768", "12608x768x768", "12608x3072x768", "12608x768x3072"),  # vit
        device_time=True,
    ),
    "attention": Mode(
        "attention, beside cuDNN (cases are BATCHxHEADSxKV_HEADSxLENGTHxSIZE[-causal|-padding])",
        "bench.attention",
        ("1x32x8x2048x64-causal", "32x12x12x512x64-padding", "8x12x12x1024x64-causal",
         "64x12x12x197x64", "1x32x4x2048x128-causal", "4x16x16x8192x128"),
        peers=("eager", "cudnn"),
        device_time=True,
    ),
    "train": Mode(
        "forward plus backward of a workload with a cross-entropy loss, beside torch.compile",
        "bench.train",
        ("gpt2",),
        peers=("eager", "compile"),
        group=1,
        job="bench.train:measure",
    ),
    "cpu": Mode(
        "pretrained models on the CPU, beside eager",
        "bench.pretrained",
        ("gpt2", "minilm", "resnet18"),
        target="cpu",
        dtype="float32",
    ),
}
# fmt: on

# These take minutes to compile, so each gets a process of its own.
COMPILED_PEERS = ("aoti-tuned", "compile-tuned", "aoti", "compile", "static")
PEERS = ("eager", "cudnn", "unquantized", *COMPILED_PEERS)


def split_case(case: str) -> tuple[str, str | None]:
    """The name that its builder knows, and its encoding if it is quantized."""
    name, _, suffix = case.rpartition("-")
    return (name, suffix) if suffix in ENCODINGS else (case, None)


def peers_for(case: str, choice: tuple[str, ...]) -> tuple[str, ...]:
    if split_case(case)[1]:
        return ("unquantized",)
    if choice == ("all",):
        return "eager", "aoti", "aoti-tuned"
    if choice == ("best",):
        return "eager", WORKLOADS.get(case, "aoti")
    return choice


@dataclass(frozen=True)
class Spec:
    """Everything that a child process needs to know about its case."""

    mode: Mode
    name: str
    target: str
    dtype: str
    tiny: bool
    peers: tuple[str, ...]
    flags: tuple[str, ...]
    cache: Path
    rounds: int
    profile: bool
    from_c: bool
    tune: bool
    time_compile: bool

    @property
    def device(self) -> str:
        return "cpu" if self.target == "cpu" else "cuda"
