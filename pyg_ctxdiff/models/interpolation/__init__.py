"""Filling in the missing values on a graph."""
