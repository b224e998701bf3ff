"""Exports a small, untrained GPT-2 that predicts the next byte of a text.

python examples/train/export.py build/demo/bytes.pt2
"""

import sys
from pathlib import Path

import torch
import transformers as hf

LENGTH = 64


class ByteModel(torch.nn.Module):
    """Takes rows of LENGTH + 1 bytes, and gives the mean loss of all but each row's first."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        sizes = {"vocab_size": 256, "n_positions": LENGTH, "n_embd": 64, "n_layer": 2, "n_head": 2}
        dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        config = hf.GPT2Config.from_dict({**sizes, **dropout, "bos_token_id": 0, "eos_token_id": 0})
        self.gpt = hf.GPT2LMHeadModel(config)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        logits = self.gpt(rows[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def export(path: Path) -> None:
    rows = torch.zeros(8, LENGTH + 1, dtype=torch.int64)
    torch.export.save(torch.export.export(ByteModel(), (rows,)), path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    export(Path(sys.argv[1]))
