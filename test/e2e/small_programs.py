"""What the tests of fusion and buffers build their programs from.

Each test returns many results from one module, by name, since an export costs more than a result.
"""

import torch
from torch import nn

FLOATS = [torch.float32, torch.bfloat16]


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, on which every order of evaluation gives the same bits."""
    return torch.randint(-3, 4, shape).to(dtype)


class Stateful(nn.Module):
    """Calls `program(self, ...)`, with the keywords as buffers."""

    def __init__(self, program, **buffers):
        super().__init__()
        self.program = program
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *args):
        return self.program(self, *args)
