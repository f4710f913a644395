"""From ingested rows to train, valid and test: hold-out, labels, duplicates and lengths."""
