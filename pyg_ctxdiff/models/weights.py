"""Networks with the weights that come with the package."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn import Module

_Network = TypeVar("_Network", bound=Module)


def with_weights(
    make: Callable[[], _Network], weights: Any, device: torch.device, dtype: torch.dtype
) -> _Network:
    """A frozen network. `weights` is a resource of the package that holds an `.npz` file."""
    with torch.inference_mode(False), weights.open("rb") as file, np.load(file) as arrays:
        with torch.device("meta"):  # So that no random number is drawn.
            network = make()
        state = {name: torch.from_numpy(arrays[name]).to(device, dtype) for name in arrays}
        network.load_state_dict(state, assign=True)
        return network.requires_grad_(False).eval()
