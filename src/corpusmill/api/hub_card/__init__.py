"""The Hugging Face model card of a model that is copied out of the store."""
