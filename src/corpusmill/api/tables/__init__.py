"""Predicting on a whole table, and writing it out again with the answers."""
