"""The trained network that turns evidence into probabilities."""
