"""From labels to probabilities. `method.py` shows the steps in order."""
