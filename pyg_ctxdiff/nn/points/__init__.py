"""Layers on point clouds (Guo et al., *PCT: Point cloud transformer*, 2021)."""
