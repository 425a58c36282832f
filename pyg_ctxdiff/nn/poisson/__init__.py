"""The screened Poisson equation on a graph."""
