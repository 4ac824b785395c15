"""Two requests to glibc's allocator. Under another C library they do nothing."""

import ctypes

LIBC = ctypes.CDLL(None)
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_memory() -> None:
    """Dask has its workers give every large array back to the system, and fault it in again."""
    if hasattr(LIBC, "mallopt"):
        LIBC.mallopt(MMAP_THRESHOLD, 32 << 20)
        LIBC.mallopt(TRIM_THRESHOLD, 128 << 20)


def trim() -> None:
    """Give freed memory back, since Dask counts it against the worker."""
    if hasattr(LIBC, "malloc_trim"):
        LIBC.malloc_trim(0)
