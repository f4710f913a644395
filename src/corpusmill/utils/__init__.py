"""Small helpers that know nothing of corpora or models."""
