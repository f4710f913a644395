"""Running an exported model on raw text."""
