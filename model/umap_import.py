"""UMAP, without the minute that its import spends on compiling kernels that trajlab never calls."""

from collections.abc import Callable
from typing import Any

# A function with more is a whole kernel. The small helpers keep their declared types, on which the numbers depend.
_HELPER_ARGUMENTS = 3
_UNUSED = ("pynndescent", "umap.label_prop")  # stage 07 brings its own neighbours, and starts from a PCA


def import_umap() -> Any:
    """numba compiles a function with a declared signature at once, and one without it at its first call."""
    import numba

    njit: Any = numba.njit

    def on_first_call(*arguments: Any, **options: Any) -> Any:
        if not arguments or hasattr(arguments[0], "__code__"):  # no signature
            return njit(*arguments, **options)

        def decorate(function: Callable[..., Any]) -> Any:
            is_kernel = function.__code__.co_argcount > _HELPER_ARGUMENTS
            is_unused = function.__module__.startswith(_UNUSED)
            return njit(*(() if is_kernel or is_unused else arguments), **options)(function)

        return decorate

    numba.njit = on_first_call
    try:
        from umap import UMAP
    finally:
        numba.njit = njit
    return UMAP
