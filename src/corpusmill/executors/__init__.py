"""Running the work on shards: in threads, or on a Ray cluster."""
