"""How kernels are compiled and cached.

numba's cache only notices changes in a kernel's own file. So a kernel may call the kernels, and
read the constants, of its own file and no other; anything else comes in as an argument.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
Scalar = Any
"""A number inside a kernel, where the compiler, not the annotation, decides its width."""

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _Cache(FunctionCache):
    """What ``cache=True`` uses, but quicker to start, and a home folder over its quota costs only time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, SciPy included. Compiled code needs none of it.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, so that callers choose the threads."""
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    if compiled is not function:  # It is with NUMBA_DISABLE_JIT.
        # With nowhere to write (see NUMBA_CACHE_DIR), each run compiles afresh.
        with suppress(RuntimeError):
            compiled._cache = _Cache(function)
    return compiled
