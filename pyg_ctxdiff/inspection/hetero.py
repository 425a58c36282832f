"""The stores of a `HeteroData` as one graph, whose nodes and edges have a `type`."""

from itertools import accumulate, chain
from typing import Any

import numpy as np
from torch_geometric.data import HeteroData

from pyg_ctxdiff._checks import check_integers
from pyg_ctxdiff.inspection.attributes import (
    Attributes,
    Choice,
    read_columns,
    read_keys,
    read_names,
)
from pyg_ctxdiff.inspection.origin import origin
from pyg_ctxdiff.inspection.values import ABSENT, objects


def read_hetero(data: HeteroData, choice: Choice) -> Attributes:
    counts = {kind: store.num_nodes or 0 for kind, store in data.node_items()}
    firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    edges = {kind: _ends(kind, store, counts) for kind, store in data.edge_items()}
    ends = [np.add(index, [[firsts[u]], [firsts[v]]]) for (u, _, v), index in edges.items()]
    keys = [read_keys(store, store.edge_index) for store in data.edge_stores]

    whole = data.stores[0]
    columns = read_columns(whole, choice.items(whole), {}, choice)
    for level, sizes in (("node", counts), ("edge", {k: e.shape[1] for k, e in edges.items()})):
        parts = []
        for kind, size in sizes.items():
            own = read_columns(data[kind], choice.items(data[kind]), {level: size}, choice)
            prefix = kind if level == "node" else "__".join(kind)
            columns["graph"] |= {f"{prefix}.{name}": v for name, v in own["graph"].items()}
            known = origin(data[kind])
            if not known and "type" in own[level]:
                raise ValueError(f"the 'type' of {kind!r} would hide its name; 'exclude' it")
            constants = known.get("constants", {}) if known else {"type": kind}
            parts.append({name: objects([v] * size) for name, v in constants.items()} | own[level])
        columns[level] = _joined(parts, list(sizes.values()))

    return Attributes(
        sum(counts.values()),
        np.concatenate([np.zeros((2, 0), int), *ends], axis=1),
        _names(data, counts, firsts, choice),
        None if None in keys else [key for part in keys for key in part or ()],
        columns,
    )


def _ends(kind: tuple[str, str, str], store: Any, counts: dict[str, int]) -> np.ndarray:
    if "edge_index" not in store:
        raise ValueError(f"'data' has no 'edge_index' for {kind}")
    index = check_integers("edge_index", store.edge_index).cpu().numpy()
    if not {kind[0], kind[2]} <= counts.keys():
        raise ValueError(f"'data' has no nodes for {kind}; give each type an 'x' or a 'num_nodes'")
    limits = [[counts[kind[0]]], [counts[kind[2]]]]
    if index.ndim != 2 or len(index) != 2 or ((index < 0) | (index >= limits)).any():
        raise ValueError(f"the 'edge_index' of {kind} must be [2, E], and within its types' nodes")
    return index


def _names(
    data: HeteroData, counts: dict[str, int], firsts: dict[str, int], choice: Choice
) -> list[Any]:
    """Types that share a name, as those from a loader do, get the names (type, name)."""
    parts = {
        kind: read_names(data[kind], count, choice) or range(firsts[kind], firsts[kind] + count)
        for kind, count in counts.items()
    }
    names = list(chain.from_iterable(parts.values()))
    return names if len(set(names)) == len(names) else [(k, n) for k in parts for n in parts[k]]


def _joined(parts: list[dict[Any, np.ndarray]], sizes: list[int]) -> dict[Any, np.ndarray]:
    def values(name: Any) -> Any:
        for part, size in zip(parts, sizes, strict=True):
            yield from part[name].tolist() if name in part else [ABSENT] * size

    return {name: objects(values(name)) for name in dict.fromkeys(chain.from_iterable(parts))}
