"""Splits that are SQL queries. A run stores each result once, and its steps read that copy."""
