"""Scores a model on the test rows, and decides whether it is promoted."""
