"""The constants of a level-set step, as the back ends see them."""

import math
from typing import NamedTuple

_SERIES = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
    *(-0.1420889944, 0.1999355085, -0.3333314528, 1),
)
# arctan(z) / πz as a polynomial in z², to 2e-8 on [0, 1]: Abramowitz and Stegun, 4.4.49.
ARCTAN = tuple(term / math.pi for term in _SERIES)


class Scheme(NamedTuple):
    """Δt, ε and η, and whether the length term's factor G is |∇φ| rather than δ(φ)."""

    step_size: float
    eps: float
    eta: float
    geometric: bool
