"""Drawn labelling tasks, on which `train_read_out.py` trains the read-out."""
