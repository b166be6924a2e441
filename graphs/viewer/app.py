"""The viewer's server: the table of its routes, and those for the page, the list, the marks and the graph.

Every route only reads, except the one that `--label` adds.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from data.phases import Phase
from graphs.builder import Graph, LeadingCd, Visit, build_graph
from graphs.drawing import captions
from graphs.drawing.svg import PHASE_COLOURS, Style, document, draw, figure, legend_for
from graphs.graph_files import caption
from graphs.thoughts import observation_outcome
from graphs.viewer.answers import MAX_SHOWN as MAX_SHOWN
from graphs.viewer.answers import as_json, number_in, shown
from graphs.viewer.following import Endpoint, Following
from graphs.viewer.labelling import Labelling
from graphs.viewer.library import Library
from graphs.viewer.reading import Reading
from graphs.viewer.text_search import TextSearch
from trajlab.errors import UserError
from trajlab.text import printable

PAGE = Path(__file__).parent / "page"
TEMPLATE = "graph_template.html"
_MAX_MARK_SHOWN = 2_000  # characters of a mark's text
_LABEL_WIDTH = 80  # characters of a node's label
_MEDIA = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# A step whose actions are in several phases takes the first of these that it has.
_LEADING_PHASES = (Phase.PATCH, Phase.VALIDATION, Phase.LOCALIZATION, Phase.GENERAL)


def _toggle(request: Request, name: str, default: bool) -> bool:
    return bool(number_in(request, name, default, 0, 1))


def _style(request: Request, redundant: Iterable[int]) -> Style:
    return Style(
        redundant=frozenset(redundant),
        columns=number_in(request, "columns", default=5, low=1, high=20),
        verbose=_toggle(request, "verbose", True),
        clean_thoughts=_toggle(request, "quotes", True),
        observations=_toggle(request, "observations", False),
        hats=_toggle(request, "cd", False),
        prefix=f"pane{number_in(request, 'pane', default=0, low=0, high=1)}",
    )


def _main_visit(visits: list[Visit]) -> Visit:
    """Return the visit that stands for a step: the first in its leading phase that is not a leading `cd`."""
    return min(visits, key=lambda visit: (visit.is_leading_cd, _LEADING_PHASES.index(visit.phase)))


def _timeline(graph: Graph) -> list[dict[str, Any]]:
    """Return each step's nodes, phase and outcome, and the node that stands for it."""
    visits_by_step: list[list[Visit]] = [[] for _ in graph.run.steps]
    for visit in graph.visits:
        visits_by_step[visit.step].append(visit)
    timeline = []
    for step, visits in zip(graph.run.steps, visits_by_step, strict=True):
        main = _main_visit(visits)
        timeline.append(
            {
                "nodes": [visit.node for visit in visits],
                "phase": main.phase,
                "outcome": observation_outcome(step),
                "main": main.node,
                "leads": main.is_leading_cd,
            }
        )
    return timeline


class Viewer(Reading):
    """Each public method answers one of the routes in `make_app`."""

    def __init__(self, library: Library, assets: Path | None, is_labelling: bool = False) -> None:
        super().__init__(library)
        self._is_labelling = is_labelling
        self._folders = [assets, PAGE] if assets else [PAGE]

    def _graph(self, request: Request) -> Graph:
        leading_cd: LeadingCd = "folded" if _toggle(request, "cd", False) else "apart"
        unique_think = _toggle(request, "think", False)
        return build_graph(self._run(request), leading_cd, unique_think)

    def asset(self, request: Request) -> Response:
        """Serve a file of the page. Only the page's own names are served, so --assets_dir gives nothing else away."""
        name = request.path_params.get("name", TEMPLATE)
        if name not in {file.name for file in PAGE.iterdir()}:
            raise HTTPException(404)
        file = next(folder / name for folder in self._folders if (folder / name).is_file())
        return FileResponse(file, media_type=_MEDIA[file.suffix])

    def edition(self, request: Request) -> Response:
        """The page asks for this every second, and fetches the rest again when it has changed."""
        return as_json({"edition": self._library.edition()})

    def runs(self, request: Request) -> Response:
        runs = []
        for listed in self._library.listing.values():
            texts = {name: printable(listed[name]) for name in ("task", "system", "reason")}
            runs.append({**listed, **texts})
        return as_json(
            {
                "runs": runs,
                "edition": self._library.edition(),
                "synthetic": self._library.synthetic,
                "skipped": len(self._library.problems),
                "warnings": [printable(warning) for warning in self._library.warnings],
                "labelling": self._is_labelling,
                "colours": {phase.value: fill for phase, (fill, _) in PHASE_COLOURS.items()},
            }
        )

    def mark_kinds(self, request: Request) -> Response:
        """List each stage's kinds of marks, with the runs that have one, and each failed run's cause."""
        folder_marks = self._library.marks()
        stages = []
        for stage, runs_by_kind in folder_marks.runs_by_kind.items():
            kinds = [{"kind": printable(kind), "runs": run_ids} for kind, run_ids in runs_by_kind.items()]
            stages.append({"source": printable(stage), "kinds": kinds})
        causes = {run_id: diagnosis["cause"] for run_id, diagnosis in folder_marks.diagnoses.items()}
        return as_json({"stages": stages, "causes": causes})

    def run_marks(self, request: Request) -> Response:
        """List a run's marks, those of the last stage first, and say why any stage's marks were left out."""
        run_id = self._run_id(request)
        folder_marks = self._library.marks()
        flagged: set[tuple[int, str]] = set()
        for step, flags in self._flags(request).items():
            flagged.update((step, flag["category"]) for flag in flags)
        marks = [
            {
                "step": mark.step,
                "source": printable(mark.source),
                "kind": printable(mark.kind),
                "text": shown(mark.text, _MAX_MARK_SHOWN)["text"],
                "colour": folder_marks.colours[mark.source],
                "repeats_flag": mark.source == folder_marks.flags_stage and (mark.step, mark.kind) in flagged,
            }
            for mark in sorted(folder_marks.by_run.get(run_id, []), key=lambda mark: mark.source, reverse=True)
        ]
        return as_json({"marks": marks, "problems": [printable(problem) for problem in folder_marks.problems]})

    def graph(self, request: Request) -> Response:
        graph = self._graph(request)
        style = _style(request, self._flags(request))
        nodes = [{"label": captions.fit(node.label, _LABEL_WIDTH), "steps": node.steps} for node in graph.nodes]
        answer: dict[str, Any] = {"nodes": nodes, "steps": _timeline(graph), "redundant": sorted(style.redundant)}
        if _toggle(request, "drawn", True):  # A transcript needs only the timeline, and drawing takes far longer.
            width = number_in(request, "width", default=1200, low=200, high=9999)
            answer["svg"] = document(draw(graph, style))
            answer["legend"] = document(legend_for(style, width))
        return as_json(answer)

    def figure(self, request: Request) -> Response:
        graph = self._graph(request)
        row = self._library.listing[graph.run.run_id]
        about = caption(row["system"], row["outcome"], row["steps"], self._library.synthetic)
        saved_as = {"Content-Disposition": f'attachment; filename="{graph.run.run_id}.svg"'}
        style = _style(request, self._flags(request))
        picture = figure(draw(graph, style), style, row["task"], about)
        return Response(picture, headers=saved_as, media_type=_MEDIA[".svg"])


async def _add_headers(request: Request, call_next: RequestResponseEndpoint) -> Response:
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _cannot_read(request: Request, error: Exception) -> Response:
    return PlainTextResponse(printable(str(error)), 500)


def _reading_routes(library: Library, assets: Path | None, is_labelling: bool) -> dict[str, Endpoint]:
    viewer = Viewer(library, assets, is_labelling)
    return {
        "/": viewer.asset,
        "/static/{name}": viewer.asset,
        "/api/edition": viewer.edition,
        "/api/runs": viewer.runs,
        "/api/marks": viewer.mark_kinds,
        "/api/runs/{run_id}/marks": viewer.run_marks,
        "/api/runs/{run_id}/graph": viewer.graph,
        "/api/runs/{run_id}/figure.svg": viewer.figure,
        "/api/runs/{run_id}/task": viewer.task,
        "/api/runs/{run_id}/steps/{number:int}": viewer.step,
        "/api/runs/{run_id}/steps/{number:int}/{part}": viewer.whole_text,
        "/api/runs/{run_id}/versus/{other}": viewer.versus,
        "/api/runs/{run_id}/summary": viewer.summary,
        "/api/runs/{run_id}/transcript": viewer.transcript,
        "/api/runs/{run_id}/find": viewer.find,
        "/api/runs/{run_id}/messages/{number:int}": viewer.whole_message,
        "/api/runs/{run_id}/patch": viewer.patch,
        "/api/runs/{run_id}/patch.diff": viewer.whole_patch,
        "/api/runs/{run_id}/reference": viewer.reference,
        "/api/runs/{run_id}/reference.diff": viewer.whole_reference,
        "/api/search": TextSearch(library).search,
    }


def make_app(library: Library, assets: Path | None = None, labels_in: Path | None = None) -> Starlette:
    """Return the viewer. With `labels_in`, an output folder, its page can add labels to that folder."""
    labelling = Labelling(labels_in, library) if labels_in else None

    def routes_of(newest: Library) -> dict[str, Endpoint]:
        if labelling:
            labelling.follow(newest)
        return _reading_routes(labelling.blind_library() if labelling else newest, assets, bool(labelling))

    following = Following(library, routes_of)
    routes = [Route(path, following.endpoint(path)) for path in following.routes()]
    if labelling:
        routes += [Route("/api/labels", labelling.state), Route("/api/labels", labelling.add, methods=["POST"])]
    return Starlette(
        routes=routes,
        middleware=[
            # Another site can point its own name at this machine, but cannot send these names.
            Middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"], www_redirect=False),
            Middleware(BaseHTTPMiddleware, dispatch=_add_headers),
        ],
        exception_handlers={UserError: _cannot_read},
    )
