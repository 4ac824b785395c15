"""How the package's loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba's `njit`, releasing the GIL, with a cache on disk wherever one can be written."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor the home is writable
            dispatcher.enable_caching()
        return dispatcher

    return compile_lazily


# For floating-point loops: sums may be reordered and fused, and dividing by zero gives infinity.
compiled = jit(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
