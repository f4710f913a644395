"""Training, extending and measuring tokenizers, and encoding text for a model."""
