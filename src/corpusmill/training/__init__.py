"""Training a model: `child.py` starts a process, in which `fitting.py` runs `loop.py`."""
