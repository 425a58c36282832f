"""Few-shot learning with the edge-labeling GNN."""
