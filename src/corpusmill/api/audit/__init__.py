"""Finding the training rows whose label is probably wrong."""
