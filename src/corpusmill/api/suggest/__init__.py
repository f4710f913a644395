"""`corpusmill suggest`: the unlabelled rows that are most worth labelling."""
