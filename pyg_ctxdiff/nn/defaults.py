"""Keeping a checkpoint's outputs when a module's defaults change."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._foreign import how_it_loads
from pyg_ctxdiff.exceptions import warn

CURRENT = 2


class Default(str):
    """An option's default. It equals the text, and shows that the caller did not choose it."""


class VersionedDefaults(Module):
    """A module whose `state_dict` says which version of the defaults it ran under.

    Loading one brings that version back, for the options that the caller left open.
    A checkpoint without the entry is of version 1.
    """

    _defaults = CURRENT
    _has_open_options = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_load_state_dict_pre_hook(_fill_in_the_version)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(float(self._defaults), device="cpu")  # Files and averages take floats.

    def set_extra_state(self, state: Tensor) -> None:
        version = round(float(state))
        if not 1 <= version <= CURRENT:
            raise ValueError(
                f"'_extra_state' is {version}: the checkpoint is damaged, or is from a later "
                "version of pyg_ctxdiff"
            )
        if version != self._defaults:
            self._defaults = version
            self._apply_defaults()

    def _apply_defaults(self) -> None:
        """Bring the attributes in line with `_defaults`."""


def _fill_in_the_version(
    module: VersionedDefaults, state: dict, prefix: str, metadata: dict, *_: Any
) -> None:
    if (name := f"{prefix}_extra_state") in state:
        return
    lists_modules, strict = how_it_loads()
    has_keys = any(key.startswith(prefix) for key in state)
    stored = has_keys or "version" in metadata or (strict and not lists_modules)
    state[name] = torch.tensor(1 if stored else module._defaults)
    if module._has_open_options and not lists_modules:
        taken = "takes the defaults of pyg_ctxdiff 0.1" if stored else "keeps its defaults"
        warn(
            f"This plain dictionary has no {name!r}, so {type(module).__name__} {taken}. To "
            f"choose, set that entry to torch.tensor(1.) for 0.1, or {CURRENT}. for today's",
            UserWarning,
        )
