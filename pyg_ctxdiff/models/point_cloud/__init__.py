"""The point cloud transformer."""
