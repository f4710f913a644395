"""Rows in Parquet shards: cutting, preparing one, and the passes over all of them."""
