"""The dense block of the point-cloud layers."""

from torch.nn import Linear, ReLU, Sequential
from torch_geometric.nn import BatchNorm


def dense_block(in_channels: int, out_channels: int) -> Sequential:
    """A linear layer, batch normalisation and ReLU."""
    norm = BatchNorm(out_channels, allow_single_element=True)
    return Sequential(Linear(in_channels, out_channels, bias=False), norm, ReLU(inplace=True))
