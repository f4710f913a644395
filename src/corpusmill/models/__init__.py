"""Loading transformers models, and the layout of an export."""
