"""How the package's loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class LoopCache(FunctionCache):
    """numba's cache on disk, read without starting the compiler.

    numba would first import and register everything that it can compile, which takes longer than
    most commands' work. Machine code needs only the runtime. After a miss, the compiler starts.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba's `njit`, releasing the GIL, with a cache on disk wherever one can be written."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor the home is writable
            dispatcher._cache = LoopCache(function)
        return dispatcher

    return compile_lazily


# For floating-point loops: sums may be reordered and fused, and dividing by zero gives infinity.
compiled = jit(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
