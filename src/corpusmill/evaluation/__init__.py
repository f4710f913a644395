"""Running an exported model on raw text, scoring it, and deciding whether it goes live."""
