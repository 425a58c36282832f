"""The layers of the edge-labeling GNN."""
