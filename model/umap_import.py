"""UMAP, without the minute that its import spends on compiling kernels that trajlab never calls."""

from collections.abc import Callable
from typing import Any

# A function with more arguments than this is a whole kernel. Smaller ones are helpers, and keep their declared
# types, because the numbers depend on those.
_HELPER_ARGUMENTS = 3
_UNUSED = ("pynndescent", "umap.label_prop")  # stage 07 brings its own neighbours, and starts from a PCA
_LAYOUT_KERNEL = "_optimize_layout_euclidean_single_epoch"


def import_umap() -> Any:
    """Return the UMAP class.

    numba compiles a function with a declared signature at once, and one without it at its first call. So during
    the import, the signatures of the large and the unused functions are dropped.
    """
    import numba

    njit: Any = numba.njit

    def on_first_call(*arguments: Any, **options: Any) -> Any:
        if arguments and getattr(arguments[0], "__name__", "") == _LAYOUT_KERNEL and not options.get("parallel"):
            # UMAP compiles this anew in every process, since numba's cache would confuse it with its parallel twin.
            # Only the one that a seeded map uses is cached here, so there is nothing to confuse.
            options["cache"] = True
        if not arguments or hasattr(arguments[0], "__code__"):  # no signature
            return njit(*arguments, **options)

        def decorate(function: Callable[..., Any]) -> Any:
            is_kernel = function.__code__.co_argcount > _HELPER_ARGUMENTS
            is_unused = function.__module__.startswith(_UNUSED)
            if is_kernel or is_unused:
                return njit(**options)(function)
            return njit(*arguments, **options)(function)

        return decorate

    numba.njit = on_first_call
    try:
        from umap import UMAP
    finally:
        numba.njit = njit
    return UMAP
