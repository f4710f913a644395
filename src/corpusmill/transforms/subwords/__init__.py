"""Splitting words into pieces, and joining them again."""
