"""Tangent frames, and the metric on each that explains its node's diffusivities."""
