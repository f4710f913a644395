"""Recognising that a device is out of memory, and giving memory back to it."""

import gc
import sys


def is_out_of_memory(error: RuntimeError) -> bool:
    if "torch" not in sys.modules:  # accelerate would import it.
        return "out of memory" in str(error)
    from accelerate.utils.memory import should_reduce_batch_size

    return should_reduce_batch_size(error) or "out of memory" in str(error)


def free_unused_memory() -> None:
    """Hooks put models in reference cycles, and torch keeps freed GPU memory for itself."""
    if "torch" not in sys.modules:
        gc.collect()
        return
    from accelerate.utils.memory import clear_device_cache

    clear_device_cache(garbage_collection=True)
