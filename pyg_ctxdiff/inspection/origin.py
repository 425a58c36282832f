"""What a `Data` remembers of the networkx graph that it came from.

It is kept beside the attributes, as plain dictionaries. So it is copied and pickled with them, but
layers, loaders and `Batch` do not see it.
"""

from collections.abc import Hashable
from typing import Any, TypedDict

from torch import Tensor

_KEY = "_networkx"


class Form(TypedDict):
    """How an attribute looked in networkx.

    Attributes:
        level: "node", "edge" or "graph".
        name: Its name there.
        container: The type that held a row of a tensor, or "components" for `x[0]`, `x[1]`, ….
        given: The values themselves, if they cannot be told from the `Data`'s. `None` is absent.
        nones: The rows of `given` that really were `None`.
        fill: What the `Data` holds where a value was absent.
    """

    level: str
    name: Hashable
    container: str
    given: list[Any] | None
    nones: list[int]
    fill: Any


class Origin(TypedDict, total=False):
    """For a `Data`, or for one store of a `HeteroData`.

    Attributes:
        num_edges: With another number, as after `ToUndirected`, it need not stay `directed`.
        forms: One for each of its keys.
        constants: The attribute that gave the store its type, and its value.
        keys: An `edge_index`, and the key of each of its edges in a multigraph.
    """

    directed: bool
    multigraph: bool
    num_edges: int
    forms: dict[str, Form]
    constants: dict[Hashable, Any]
    keys: tuple[Tensor, list[Any]]


def origin(store: Any) -> Origin:
    """Empty, unless `from_networkx` made the store."""
    return getattr(store, _KEY, Origin())


def remember(store: Any, facts: Origin) -> None:
    setattr(store, _KEY, origin(store) | facts)
