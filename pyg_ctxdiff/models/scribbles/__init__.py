"""Segmenting images from a few strokes."""
