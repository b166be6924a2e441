"""HTML in which every plain string is text: the templates of the page, and small elements to fill them with."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import escape

from trajlab.log import cell, percent
from trajlab.text import count, printable

STYLE_SHEET = Path(__file__).with_name("report.css")
TEMPLATES = Path(__file__).with_name("templates")
_LINE_PARTS = re.compile(r"[^\n\t]+")  # Newlines and tabs stay; other control codes are spelled out.
_WITHOUT_END_TAG = ("img", "meta")


class Html(str):
    """Markup that `tag` or `render` made, and that therefore is not escaped again."""

    def __html__(self) -> str:
        return str(self)


Content = str | Iterable["Content"]


def markup(content: object) -> Html:
    """Return content as HTML. Plain strings are escaped, lists are joined, and numbers are written as in a log."""
    if hasattr(content, "__html__"):
        return Html(content.__html__())
    if isinstance(content, str):
        text = content.replace("\r\n", "\n")
        return Html(escape(_LINE_PARTS.sub(lambda part: printable(part[0]), text)))
    if isinstance(content, Iterable):
        return Html("".join(map(markup, content)))
    return Html(escape(cell(content)))


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(TEMPLATES),
    autoescape=True,
    finalize=markup,  # Every {{ value }} goes through it, so a value may be any content.
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(percent=percent, counted=count)


def render(template: str, /, **values: object) -> Html:
    """Return a file of the folder `templates`, filled in."""
    return Html(_ENVIRONMENT.get_template(template).render(values))


def tag(name: str, /, *content: Content, **attributes: str) -> Html:
    """Return an element. Write the attribute `class` as `class_`, and `http-equiv` as `http_equiv`."""
    start = name
    for keyword, value in attributes.items():
        attribute = keyword.rstrip("_").replace("_", "-")
        start += f' {attribute}="{escape(value)}"'
    if name in _WITHOUT_END_TAG:
        return Html(f"<{start}>")
    return Html(f"<{start}>{markup(content)}</{name}>")


def folded(summary: Content, *content: Content) -> Html:
    """Return a line that opens to its content on a click."""
    return tag("details", tag("summary", summary), *content)


def note(text: str) -> Html:
    return tag("p", text, class_="faint")


def table(rows: Sequence[Mapping[str, Any]], limit: int = 60, all_rows: int = 0) -> Html:
    """Return up to `limit` rows, and say how many there are. Give `all_rows` if `rows` holds only the first ones."""
    if not rows:
        return Html("")
    return render("table.html", names=list(rows[0]), rows=rows[:limit], all_rows=all_rows or len(rows))


def picture(file: Path, description: str) -> Html:
    """Return an image that is held in the page itself, so that the report is one file."""
    encoded = base64.b64encode(file.read_bytes()).decode()
    return tag("img", src=f"data:image/png;base64,{encoded}", alt=description)


def page(title: str, body: Content) -> str:
    """Return a whole document, which may run no script and load nothing."""
    return render("page.html", title=title, style=Html(STYLE_SHEET.read_text()), body=body) + "\n"
