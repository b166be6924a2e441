"""One look for every figure."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from trajlab.lettering import drawable_name, font_families

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#B8A900")
BLUE, ORANGE, GREEN = PALETTE[:3]
GREY = "#999999"
OUTCOME_COLOURS = {"resolved": BLUE, "unresolved": ORANGE, "unknown": GREY}
DPI = 120  # of a PNG
MAX_ROWS = 40  # of a figure with a row for each system
# The formats of --figure_format, each with the metadata that keeps the time of drawing out of its files.
VECTOR_FORMATS = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def title_for(title: str, rows: int, most: int = MAX_ROWS) -> str:
    """Return the title, with a note if the figure leaves out some of its rows."""
    if rows > most:
        return f"{title} (the {most} largest of {rows:,})"
    return title


def largest(sizes: Mapping[Any, int], most: int = MAX_ROWS) -> list[Any]:
    """Return the systems with the most runs, in their given order. More would not be legible."""
    kept = set(sorted(sizes, key=lambda system: -sizes[system])[:most])
    return [system for system in sizes if system in kept]


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """Return a marker's shape, which changes each time the palette starts again."""
    return "os^Dv"[index // len(PALETTE) % 5]


def label(name: object) -> str:
    """Return a user's name as a label. Legends drop labels that start with an underscore."""
    text = drawable_name(str(name))
    return f" {text}" if text.startswith("_") else text


def new_figure(
    title: str,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (9, 5),
    layout: Literal["constrained"] | None = "constrained",
    **grid: Any,
) -> tuple[Figure, Any]:
    import matplotlib as mpl
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    mpl.use("Agg")
    mpl.rcParams.update(
        {
            "text.parse_math": False,  # a `$` in a system's name is text
            "font.family": font_families(),
            "font.size": 10,
            "axes.titlesize": 11,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "grid.color": "#e5e5e5",
            "legend.frameon": False,
        }
    )
    figure = Figure(figsize=size, layout=layout)
    FigureCanvasAgg(figure)  # Without a canvas, each text that is measured gets a whole picture's memory.
    figure.suptitle(title, fontsize=13, fontweight="bold")
    return figure, figure.subplots(rows, columns, **grid)


def height_for(rows: int, each: float = 0.45) -> float:
    return min(2.4 + each * rows, 40)


def name_rows(axis: Any, names: Iterable[object]) -> None:
    """Label one row per name, the first on top."""
    labels = [label(name) for name in names]
    axis.set_yticks(range(len(labels)), labels)
    axis.set_ylim(len(labels) - 0.5, -0.5)
    axis.grid(axis="x")


def dots_with_intervals(
    axis: Any,
    values: Iterable[float],
    lows: Iterable[float],
    highs: Iterable[float],
    colour: str = BLUE,
    name: str | None = None,
    offset: float = 0.0,
) -> None:
    points = list(values)
    rows = [row + offset for row in range(len(points))]
    axis.hlines(rows, list(lows), list(highs), color=colour, linewidth=2)
    axis.plot(points, rows, "o", color=colour, label=name)


def stacked_bars(
    axis: Any, parts: Iterable[tuple[str | None, Iterable[float], str]], height: float = 0.8
) -> list[float]:
    """Draw a horizontal bar for each row, and return where each ends.

    Each part is its name in the legend, its width in every row, and its colour.
    """
    ends: list[float] = []
    for name, part_widths, part_colour in parts:
        widths = list(part_widths)
        starts = ends or [0.0] * len(widths)
        axis.barh(range(len(widths)), widths, left=starts, height=height, color=part_colour, label=name)
        ends = [start + width for start, width in zip(starts, widths, strict=True)]
    return ends


def mark_missing(axis: Any, values: Sequence[float]) -> None:
    for row, value in enumerate(values):
        if math.isnan(value):
            place = axis.get_yaxis_transform()
            axis.text(0.5, row, "not enough data", transform=place, ha="center", va="center", color=GREY)


def render(figure: Figure, synthetic: bool) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    if synthetic:
        figure.suptitle(f"{figure.get_suptitle()} (synthetic data)", fontsize=13, fontweight="bold")
    picture = io.BytesIO()
    figure.set_dpi(DPI)
    # The canvas draws a figure once. `savefig` would draw it twice if it has an automatic layout.
    canvas: Any = FigureCanvasAgg(figure)
    canvas.print_png(picture, metadata={"Title": figure.get_suptitle()}, pil_kwargs={"compress_level": 2})
    return picture.getvalue()


def render_vector(figure: Figure, file_format: str) -> bytes:
    """Return a figure that `render` has drawn in one of VECTOR_FORMATS. The same figure gives the same bytes."""
    import matplotlib as mpl

    picture = io.BytesIO()
    metadata = {"Title": figure.get_suptitle(), **VECTOR_FORMATS[file_format]}
    # Without a salt, the ids in an SVG are random. Type 42 embeds TrueType fonts, which publishers ask for.
    with mpl.rc_context({"svg.hashsalt": "trajlab", "pdf.fonttype": 42}):
        figure.savefig(picture, format=file_format, dpi=300, metadata=metadata)
    return picture.getvalue()
