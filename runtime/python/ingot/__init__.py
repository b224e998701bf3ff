"""Compiles exported PyTorch models with `ingot`, and calls the libraries that it makes.

ingot.compile(torch.export.export(module, (x,)), "libmodel.so", target="cpu")
model = ingot.load("libmodel.so")
y = model(x)
"""

from ._compile import compile
from ._errors import FaultError, IngotError, InputError, UnavailableError, UnsupportedError
from ._model import Entry, Model, load
from .departure import Departure, find_departure
from .golden import record_golden

__all__ = [
    "Departure",
    "Entry",
    "FaultError",
    "IngotError",
    "InputError",
    "Model",
    "UnavailableError",
    "UnsupportedError",
    "compile",
    "find_departure",
    "load",
    "record_golden",
]
