"""Rows in Arrow tables and Parquet shards: their roles, hashes and files."""
