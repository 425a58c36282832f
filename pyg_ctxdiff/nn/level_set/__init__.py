"""Level sets."""
