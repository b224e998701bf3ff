"""Compiles exported PyTorch models with `ingot`, and calls the libraries that it makes.

ingot.compile(torch.export.export(module, (x,)), "libmodel.so", target="cpu")
model = ingot.load("libmodel.so")
y = model(x)
"""

from ._compile import compile
from ._departure import Departure, find_departure
from ._errors import FaultError, IngotError, InputError, UnavailableError, UnsupportedError
from ._golden import record_golden
from ._library import TensorInfo
from ._model import Entry, Model, load
from ._training import TrainingModel

__all__ = [
    "Departure",
    "Entry",
    "FaultError",
    "IngotError",
    "InputError",
    "Model",
    "TensorInfo",
    "TrainingModel",
    "UnavailableError",
    "UnsupportedError",
    "compile",
    "find_departure",
    "load",
    "record_golden",
]
