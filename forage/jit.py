"""How kernels are compiled and cached.

numba's cache only notices changes in a kernel's own file. So a kernel may call the kernels, and
read the constants, of its own file and no other; anything else comes in as an argument.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])
Scalar = Any
"""A number inside a kernel, where the compiler, not the annotation, decides its width."""

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _OptionalCache(FunctionCache):
    """What ``cache=True`` uses, except that a home folder over its quota costs only time."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, so that callers choose the threads."""
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    if compiled is not function:  # It is with NUMBA_DISABLE_JIT.
        # With nowhere to write (see NUMBA_CACHE_DIR), each run compiles afresh.
        with suppress(RuntimeError):
            compiled._cache = _OptionalCache(function)
    return compiled
