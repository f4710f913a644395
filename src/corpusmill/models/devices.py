"""Choosing the device and the precision. Hide GPUs with CUDA_VISIBLE_DEVICES."""

import torch


def choose_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def trains_in_bfloat16() -> bool:
    # Emulated bfloat16 is slower than float32, on older GPUs as on CPUs.
    return choose_device() == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
