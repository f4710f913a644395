"""Random damage to training text, fresh each epoch."""
