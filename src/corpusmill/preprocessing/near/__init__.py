"""Marks the training rows that are near an earlier one, or near a row that a model is scored on."""
