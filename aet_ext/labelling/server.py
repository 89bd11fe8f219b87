"""The page's server. Every path starts with a secret, so no other user or site can reach it."""

import asyncio
import errno
import json
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._support.errors import InputError
from .._support.messages import option
from .desk import Desk
from .finishing import FILES

LOOPBACK = "127.0.0.1"
_PAGE = Path(__file__).parent / "page"
# Some systems' own tables call a script plain text, which browsers then refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_REPORT = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LONGEST_WAIT, _GLANCE = 10, 0.015  # Seconds.


def listen(port: int | None, usual: int) -> socket.socket:
    """On `port`; or if none is named, on the `usual` one or any that is free."""
    try:
        return socket.create_server((LOOPBACK, usual if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None and usual:
            return listen(None, 0)
        cause = "is in use" if getattr(error, "errno", 0) == errno.EADDRINUSE else f"cannot be used: {error}"
        raise InputError(f"{option('port', port)} {cause}; choose another, or leave it out") from None


def application(desk: Desk, token: str, is_closing: Callable[[], bool]) -> ASGIApp:
    files = {path.name: path for path in _PAGE.iterdir() if path.suffix in _TYPES}

    def page(request: Request) -> Response:
        if path := files.get(request.path_params.get("name", "index.html")):
            return Response(path.read_bytes(), media_type=_TYPES[path.suffix])
        return _not_found()

    async def state(request: Request) -> Response:
        """It answers once there is something that the page has not seen."""
        seen, until = request.query_params.get("seen"), time.monotonic() + _LONGEST_WAIT
        while desk.version == seen and time.monotonic() < until and not is_closing():
            await asyncio.sleep(_GLANCE)
        return _json(await run_in_threadpool(desk.state))

    async def ask(request: Request) -> Response:
        if (found := desk.questions.get(request.path_params["name"])) is None:
            return _not_found()
        question: object = msgspec.json.decode(await request.body(), type=found[0])
        return _json(await run_in_threadpool(found[1], question))

    def picture(request: Request) -> Response:
        if (found := desk.pictures.get(request.path_params["name"])) is None:
            return _not_found()
        content = found[1](msgspec.convert(dict(request.query_params), found[0], strict=False))
        return Response(content, media_type="image/png", headers={"cache-control": "private, max-age=3600"})

    def result(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in FILES or not (path := desk.folder.path / FILES[name]).is_file():
            return _not_found()
        return FileResponse(path, headers={"content-security-policy": _REPORT})

    def action(act: Callable[[bytes], None]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            await run_in_threadpool(act, await request.body())
            return _json(await run_in_threadpool(desk.state))

        return endpoint

    routes = [
        Route("/", page),
        Route("/state", state),
        Route("/change", action(desk.change), methods=["POST"]),
        Route("/finish", action(lambda _: desk.finish()), methods=["POST"]),
        Route("/stop", action(lambda _: desk.finishing.stop()), methods=["POST"]),
        Route("/ask/{name}", ask, methods=["POST"]),
        Route("/show/{name}", picture),
        Route("/result/{name}", result),
        Route("/{name}", page),
    ]
    # The page drops a change that is refused, and keeps one that may work later.
    faults = {InputError: _fault(400), msgspec.DecodeError: _fault(400), OSError: _fault(503)}
    return _guarded(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=faults), token)


def _guarded(inner: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        host, given = headers.get("host", ""), scope["path"][1:].partition("/")[0]
        # Any port, since a tunnel may have another. Another name would be a site that points it here.
        is_ours = host.partition(":")[0] in (LOOPBACK, "localhost") and headers.get("origin") in (
            None,
            f"http://{host}",
        )
        if is_ours and secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return await inner(scope, receive, with_headers)
        refusal = PlainTextResponse(
            "Open the whole link that aet label printed. Each start has a new one.", 403
        )
        await refusal(scope, receive, with_headers)

    return guard


def _fault(status: int) -> Callable[[Request, Exception], Response]:
    def respond(_: Request, error: Exception) -> Response:
        is_plain = isinstance(error, OSError) and error.strerror and error.filename
        text = f"{error.strerror}: {error.filename}" if is_plain else str(error)  # type: ignore[attr-defined]
        return PlainTextResponse(text.encode(errors="backslashreplace"), status)

    return respond


def _json(content: object) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _not_found() -> Response:
    return PlainTextResponse("There is no such thing here.", 404)
