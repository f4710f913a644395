"""`corpusmill forget`: finds and removes what holds, or was trained on, rows that were deleted."""
