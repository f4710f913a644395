"""`corpusmill drift`: how a log of inputs differs from those that a model trained on."""
