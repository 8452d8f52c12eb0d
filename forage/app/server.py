"""The web server's routes, and the guard in front of them. A route only parses, calls and replies."""

import re
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, create_model
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from forage.app.edits import Edit, Point
from forage.app.session import Labelling
from forage.errors import ForageError, UsageError

if TYPE_CHECKING:
    from forage.app.checking import Checking

Session: TypeAlias = "Labelling | Checking"

MAX_REQUEST_BYTES = 1_000_000

_STATIC = Path(__file__).parent / "static"
_LEAFLET = Path(__file__).parents[1] / "figures" / "templates" / "vendor" / "leaflet"
# Any port will do, since ssh may forward another.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def make_app(session: Session, token: str) -> Starlette:
    """The page is at ``/?token=TOKEN``, and all that it fetches is under ``/TOKEN/``.

    A cookie would be sent to every other server on the same host, and not from a notebook's frame.
    """
    if isinstance(session, Labelling):
        page, routes = "label.html", _labelling_routes(session)
    else:
        page, routes = "check.html", _checking_routes(session)
    html = Template((_STATIC / page).read_text("utf-8")).substitute(token=token)
    routes += [
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/leaflet", StaticFiles(directory=_LEAFLET)),
    ]
    return Starlette(
        routes=[Route("/", lambda _: HTMLResponse(html)), Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=_guard(token))],
    )


def _guard(token: str) -> Callable[[Request, RequestResponseEndpoint], Awaitable[Response]]:
    async def guard(request: Request, proceed: RequestResponseEndpoint) -> Response:
        response = _refusal(request, token) or await proceed(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return guard


def _refusal(request: Request, token: str) -> Response | None:
    host = request.headers.get("host", "")
    if not _LOCAL_HOST.fullmatch(host):
        return _failure(403, "forage answers only to localhost.")
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return _failure(403, "forage answers only to its own page.")
    path = request.scope["path"]
    given = request.query_params.get("token", "") if path == "/" else path.partition("/")[2].partition("/")[0]
    if not secrets.compare_digest(given.encode(), token.encode()):
        return _failure(403, "Open the whole address that `forage label` printed, with its token.")
    if (
        "transfer-encoding" in request.headers
        or int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES
    ):
        return _failure(
            413, f"A request must state its size, which may be up to {MAX_REQUEST_BYTES:,} bytes."
        )
    return None


def _failure(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def _fields(**types: Any) -> type[BaseModel]:
    required: dict[str, Any] = {name: (kind, ...) for name, kind in types.items()}
    return create_model("Fields", **required)


_NOTHING = _fields()


def _route(method: str, path: str, handle: Callable[..., Any], fields: type[BaseModel] = _NOTHING) -> Route:
    """Call `handle` in a thread, with the path's parts and the checked `fields` of the query or the body.

    It returns a JSON document, a JPEG, or None for "there is no such thing".
    """

    async def endpoint(request: Request) -> Response:
        try:
            if method == "POST":
                checked = fields.model_validate_json(await request.body())
            else:
                checked = fields.model_validate(dict(request.query_params))
        except ValidationError as error:
            fault = error.errors()[0]
            return _failure(400, f"The request is wrong: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.")
        arguments = {"edit": checked} if isinstance(checked, Edit) else dict(checked)
        try:
            reply = await run_in_threadpool(handle, **request.path_params, **arguments)
        except (ForageError, OSError) as error:
            # The page drops an edit that is refused, and keeps one that may yet be saved.
            return _failure(400 if isinstance(error, UsageError) else 503, str(error))
        if reply is None:
            return _failure(404, "There is no such thing.")
        if isinstance(reply, bytes):
            return Response(
                reply, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"}
            )
        return JSONResponse(reply)

    return Route(path, endpoint, methods=[method])


_FromCommas = BeforeValidator(lambda text: text.split(","))
_Pixels = Annotated[int, Field(ge=0, lt=2**31)]
_Name = Annotated[str, Field(max_length=200)]
_Counts = dict[_Name, Annotated[int, Field(ge=0, le=100_000)]]


class _ViewQuery(BaseModel):
    window: Annotated[tuple[_Pixels, _Pixels, _Pixels, _Pixels], _FromCommas]
    scale: float = Field(gt=0, le=64)
    finished: bool = False
    held_at: Annotated[Point, _FromCommas] | None = None
    held_model: _Name | None = None


class _PlaceQuery(BaseModel):
    point: Annotated[Point, _FromCommas]
    on: str | None = None


def _labelling_routes(session: Labelling) -> list[BaseRoute]:
    return [
        _route("GET", "/tiles/{key}/{level:int}/{x:int}/{y:int}", session.tile),
        _route("GET", "/overview/{key}", session.overview),
        _route("GET", "/api/project", session.project),
        _route("GET", "/api/state", session.state),
        _route("GET", "/api/pictures/{key}", session.picture),
        _route("GET", "/api/pictures/{key}/view", session.view, _ViewQuery),
        _route("GET", "/api/pictures/{key}/place", session.place, _PlaceQuery),
        _route("POST", "/api/edits", session.editor.edit, Edit),
        _route("POST", "/api/rule", session.editor.set_rule, _fields(rule=_Name)),
        _route("POST", "/api/species", session.editor.add_species, _fields(name=_Name)),
        _route("POST", "/api/species/rename", session.editor.rename_species, _fields(old=_Name, new=_Name)),
        _route("POST", "/api/next", session.next_place, _fields(picture=_Name)),
        _route("POST", "/api/suspect", session.next_suspect),
        _route("POST", "/api/job", session.start_job, _fields(name=Literal["finish", "audit"])),
        _route("POST", "/api/job/cancel", session.cancel_job),
    ]


def _checking_routes(session: "Checking") -> list[BaseRoute]:
    return [
        _route("GET", "/api/sample", session.sample),
        _route("GET", "/api/examples", session.examples),
        _route("GET", "/checks/{name}", session.picture),
        _route("GET", "/examples/{index:int}", session.example),
        _route("POST", "/api/answers", session.answer, _fields(name=_Name, answer=_Name | _Counts | None)),
    ]
