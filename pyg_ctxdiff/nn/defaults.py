"""Keeping a checkpoint's outputs when a module's defaults change."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._foreign import is_in_checkpoint

CURRENT = 2


class Default(str):
    """An option's default. It equals the text, and shows that the caller did not choose it."""


class VersionedDefaults(Module):
    """A module whose `state_dict` says which version of the defaults it ran under.

    Loading one brings that version back, for the options that the caller left open.
    A checkpoint without the entry is of version 1.
    """

    _defaults = CURRENT

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_load_state_dict_pre_hook(_fill_in_the_version)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._defaults, device="cpu")  # Some file formats hold only tensors.

    def set_extra_state(self, state: Tensor) -> None:
        version = round(float(state))  # Averaging checkpoints makes it a float.
        if version > CURRENT:
            raise ValueError("this checkpoint is from a later version of pyg_ctxdiff; upgrade it")
        if version != self._defaults:
            self._defaults = version
            self._apply_defaults()

    def _apply_defaults(self) -> None:
        """Bring the attributes in line with `_defaults`."""


def _fill_in_the_version(
    module: VersionedDefaults, state: dict, prefix: str, metadata: dict, *_: Any
) -> None:
    stored = any(key.startswith(prefix) for key in state) or is_in_checkpoint(metadata)
    state.setdefault(f"{prefix}_extra_state", torch.tensor(1 if stored else module._defaults))
