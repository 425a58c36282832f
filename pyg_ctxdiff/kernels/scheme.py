"""The constants of a level-set step, as the back ends see them."""

from typing import NamedTuple


class Scheme(NamedTuple):
    """Δt, ε and η, and whether the length term's factor G is |∇φ| rather than δ(φ)."""

    step_size: float
    eps: float
    eta: float
    geometric: bool
