"""Random corruption of training text, drawn anew every epoch."""
