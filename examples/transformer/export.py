"""Trains a small transformer to sort digits. Writes transformer.pt2 and expected.inc beside it."""

import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

DIGITS, LENGTH, WIDTH, HEADS, LAYERS = 10, 16, 64, 2, 2
HERE = Path(__file__).parent


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Sorter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(DIGITS, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, DIGITS))

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(digits) + self.positions)).float()


def train(steps: int = 1200) -> Sorter:
    model = Sorter()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(steps):
        digits = torch.randint(DIGITS, (32, LENGTH))
        optimizer.zero_grad()
        F.cross_entropy(model(digits).mT, digits.sort().values).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def save_archive(model: Sorter, digits: torch.Tensor) -> None:
    batch = torch.export.Dim("batch", min=1, max=4096)
    program = torch.export.export(model, (digits,), dynamic_shapes=({0: batch},))
    # Stack traces hold absolute paths, which have no place in a file that is shared.
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/(?=torch/|export\.py)', 'File "', trace)
    torch.export.save(program, HERE / "transformer.pt2")


def c_array(declaration: str, rows: torch.Tensor) -> str:
    lines = ("  " + " ".join(f"{value:.6g}," for value in row) for row in rows.tolist())
    return "\n".join([f"static const {declaration}[] = {{", *lines, "};"])


def save_expected(model: Sorter, digits: torch.Tensor) -> None:
    """Right is within twice eager's own error against float32, plus four epsilon."""
    eager = model(digits)
    reference = model.float()(digits)
    own_error = (eager - reference).norm() / reference.norm()
    tolerance = 2 * own_error + 4 * torch.finfo(torch.bfloat16).eps
    lines = [
        "/* Written by export.py. */",
        f"enum {{ BATCH = {len(digits)}, LENGTH = {LENGTH}, DIGITS = {DIGITS} }};",
        f"static const double tolerance = {tolerance:.3g};",
        c_array("int64_t unsorted", digits),
        c_array("double reference", reference.flatten(0, 1)),
    ]
    (HERE / "expected.inc").write_text("\n".join(lines) + "\n")


def main() -> None:
    torch.manual_seed(0)
    model = train().bfloat16()
    digits = torch.randint(DIGITS, (4, LENGTH))
    save_archive(model, digits)
    save_expected(model, digits)


if __name__ == "__main__":
    main()
