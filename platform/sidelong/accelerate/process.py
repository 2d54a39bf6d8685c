"""Settings of a whole worker process that make training faster and change no result."""

import ctypes
import gc
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def prepare_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's memory of idle weights decays into slow denormals.
    gc.set_threshold(50_000)
    gc.collect()
    gc.freeze()  # Otherwise each collection walks the million objects that imports leave.
    if _GLIBC:
        # Otherwise each step's large buffers go back to the kernel and are faulted in again.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def release_memory() -> None:
    """Free what a stage left behind. The collector counts objects, so it overlooks large tensors."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
