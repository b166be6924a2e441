"""Keep the viewer's routes on the newest runs of an output folder, while stages go on writing to it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import Lock

from starlette.requests import Request
from starlette.responses import Response

from graphs.viewer.library import Library
from trajlab.errors import UserError

Endpoint = Callable[[Request], Response]


class Following:
    """Each request is answered from one library, even if a newer one comes meanwhile."""

    def __init__(self, library: Library, routes_of: Callable[[Library], Mapping[str, Endpoint]]) -> None:
        self._library = library
        self._routes_of = routes_of
        self._routes = routes_of(library)
        self._lock = Lock()  # The page sends several requests at once, and only one of them should read the index.

    def routes(self) -> Mapping[str, Endpoint]:
        # While stage 01 moves its files into place they do not fit together, and the last library stays in use.
        with self._lock, suppress(UserError, FileNotFoundError):
            if newer := self._library.newer():
                self._library = newer
                self._routes = self._routes_of(newer)
        return self._routes

    def endpoint(self, path: str) -> Endpoint:
        def answer(request: Request) -> Response:
            routes = self.routes()
            try:
                return routes[path](request)
            except (UserError, FileNotFoundError):
                if self.routes() is routes:
                    raise
            # Stage 01 has just replaced the shard that this request was about to read.
            return self.routes()[path](request)

        return answer
