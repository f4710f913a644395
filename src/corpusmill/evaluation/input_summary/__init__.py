"""What a model's inputs were like in training. `corpusmill drift` compares a log with it."""
