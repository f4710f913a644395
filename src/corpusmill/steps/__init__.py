"""The steps of a run: their order, keys and work. Shared by `plan` and the flows."""
