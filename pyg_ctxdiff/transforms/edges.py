"""What the transforms that change a graph's structure share."""

from torch_geometric.data import Batch, Data


def refuse_batch(data: Data, alternative: str) -> None:
    if isinstance(data, Batch):
        raise TypeError(f"'data' is a Batch, which could not be split again; use {alternative}")


def drop_edges(data: Data) -> None:
    """Delete the edges and their attributes: by name, since PyG's `is_edge_attr` guesses."""
    kept = ("edge_label", "edge_label_index") if "edge_label_index" in data else ()
    for key in data.keys():  # noqa: SIM118
        if key not in kept and (key.startswith("edge_") or key in _PER_EDGE):
            del data[key]


_PER_EDGE = ("adj_t", "diffusivity", "attention")
