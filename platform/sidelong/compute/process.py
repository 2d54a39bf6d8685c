"""Settings of a whole worker process that make training faster and change no result."""

import ctypes
import gc
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's memory of idle weights decays into slow denormals.
    gc.set_threshold(50_000)  # Each full collection walks the million objects that imports leave.
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step's large buffers go back to the kernel and are faulted in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
