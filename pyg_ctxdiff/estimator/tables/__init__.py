"""Tables: reading their columns, comparing their rows, and weighing their columns."""
