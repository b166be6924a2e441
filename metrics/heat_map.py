"""A table of coloured cells, each with its number, as stages 06 and 08 draw it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trajlab.lazy import Floats, np

_BRIGHTNESS = (0.299, 0.587, 0.114)  # how much red, green and blue count for the eye
_DARK = 0.6  # a cell that is less bright gets white text


def draw_cells(axis: Any, values: Floats, text_of: Callable[[int, int], str], **colouring: Any) -> Any:
    """Draw the values with the first row on top, and return the mesh for a colour bar. A NaN stays blank.

    `text_of(row, column)` is written in the cell whose centre is at x = column and y = row.
    """
    rows, columns = values.shape
    mesh = axis.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, values, **colouring)
    is_dark = mesh.to_rgba(values)[:, :, :3] @ _BRIGHTNESS < _DARK
    for row, column in np.argwhere(~np.isnan(values)).tolist():
        colour = "white" if is_dark[row, column] else "black"
        # The text lies within the axis, so the layout need not measure it.
        axis.text(column, row, text_of(row, column), color=colour, ha="center", va="center", in_layout=False)
    axis.invert_yaxis()
    axis.spines[:].set_visible(False)
    return mesh
