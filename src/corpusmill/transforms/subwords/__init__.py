"""Splitting words into subwords, and joining them again."""
