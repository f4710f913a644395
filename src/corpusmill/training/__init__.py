"""The one training loop. It runs in a child process; `child.py` is the parent's side."""
