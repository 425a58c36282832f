"""The models of a number that the regressor blends. Each is stored as plain arrays."""
