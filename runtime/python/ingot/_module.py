"""A loaded model as a torch.nn.Module. Only a program that has imported PyTorch imports this."""

from collections.abc import Mapping
from typing import Any

import torch

from ._errors import InputError
from ._library import Library
from ._model import Model


class Module(Model, torch.nn.Module):
    """It has no parameters: the weights are the library's, and `to` does not move them."""

    # Hooks run as they do for any module.
    __call__ = torch.nn.Module.__call__

    def __init__(self, library: Library) -> None:
        torch.nn.Module.__init__(self)
        Model.__init__(self, library)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(Model.__call__)(self, *args, **kwargs)
        if torch.jit.is_tracing():
            raise InputError("torch.jit.trace would record a library's outputs as uninitialized")
        return Model.__call__(self, *args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self.state().items()})

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes state, as `state_dict` gives it, and any of the weights."""
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        # An empty tensor has no storage, so the library does not know it.
        unexpected_keys += [
            prefix + name
            for name, value in given.items()
            if name not in self.weights and value.numel() > 0
        ]
        weights = self.weights.keys() - self._state_views.keys()
        try:
            self.load_weights({name: given[name] for name in given.keys() & weights})
            self.load_state({name: given[name] for name in given.keys() & self._state_views.keys()})
        except InputError as error:
            error_msgs.append(str(error))
