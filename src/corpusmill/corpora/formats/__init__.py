"""The built-in readers, each imported when a file needs it."""
