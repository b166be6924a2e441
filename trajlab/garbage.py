"""Spare the stages most of Python's search for reference cycles, of which they make few."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# By default Python searches after 700 to 2,000 new objects, and often through all that the libraries have loaded.
NEW_OBJECTS_PER_SEARCH = 50_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Search less often inside the block, and not at all when the process ends, which frees everything anyway."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
    usual = gc.get_threshold()
    gc.set_threshold(NEW_OBJECTS_PER_SEARCH, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
