"""`corpusmill serve`: an HTTP server that follows an alias."""
