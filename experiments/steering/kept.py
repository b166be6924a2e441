"""Finished work of a sweep, kept in a file for each prompt, so that a sweep that was cut short goes on from there."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trajlab.files import digest, write_durably

FOLDER = "steering_trials"


class Kept:
    def __init__(self, out: Path, shared_recipe: Any, reuse: bool) -> None:
        """`shared_recipe` holds what all the work depends on, such as the model. It must be JSON."""
        self._folder = out / FOLDER
        self._shared_recipe = shared_recipe
        self._reuse = reuse

    def result(self, recipe: Any, make: Callable[[], Any]) -> tuple[Any, bool]:
        """Return what `make` returns, and whether it was kept from before. `recipe` holds all else that decides it."""
        name = digest(json.dumps([self._shared_recipe, recipe], sort_keys=True).encode())
        file = self._folder / f"{name}.json"
        if self._reuse:
            try:
                return json.loads(file.read_bytes()), True
            except (FileNotFoundError, ValueError):
                pass  # a missing or damaged file is made anew
        result = make()
        write_durably(file, json.dumps(result).encode())
        return result, False
