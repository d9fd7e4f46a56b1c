"""The review page's HTTP server, which only this user's browser can use."""

import asyncio
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, TypeAdapter, ValidationError

from uwsep.annotations.results import read_results
from uwsep.audio.reading import PathLike
from uwsep.review import messages
from uwsep.review.queries import EventFilter
from uwsep.review.service import ReviewService
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
from uwsep.support.text import escape_control_characters

_LOOPBACK_ADDRESS = "127.0.0.1"
_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Windows takes MIME types from the registry, where that of JavaScript is often wrong.
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_EVENT_IDS = TypeAdapter(list[int])


def review_events(
    directory: PathLike,
    *,
    recordings: PathLike | None = None,
    model: PathLike | None = None,
    port: int = 0,
    open_browser: bool = True,
) -> None:
    """Print the URL of a local page for reviewing events, and serve it until Ctrl-C.

    Each verdict is saved at once to `verdicts.txt`, a Raven table beside the events table.

    Args:
        directory: An output directory of `separate_files` with `events`, or of `create_report`.
        recordings: A directory to search for recordings that have moved.
        model: The model that detected the events, if the stems weren't saved and it has moved.
        port: The TCP port on the loopback interface. By default, any free one.
        open_browser: Whether to open the page in the default browser.
    """
    with suppress(KeyboardInterrupt), start_server(directory, recordings, model, port) as url:
        print(url, flush=True)
        if open_browser:
            webbrowser.open(url)
        never_set = threading.Event()
        while not never_set.wait(1):  # On Windows, Ctrl-C can't interrupt a wait with no timeout.
            pass


@contextmanager
def start_server(
    directory: PathLike,
    recordings: PathLike | None = None,
    model: PathLike | None = None,
    port: int = 0,
) -> Iterator[str]:
    """Serve the page from a background thread, and yield its URL, which contains a secret token."""
    port = validate_integer(port, "port", minimum=0, maximum=65535)
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.create_server((_LOOPBACK_ADDRESS, port)))
        except OSError as error:
            raise InputError(f"port {port} is unavailable: choose another, or omit port") from error
        service = ReviewService(read_results(directory, recordings), model)
        stack.enter_context(closing(service.reader))
        routes = stack.enter_context(closing(_Routes(service)))
        token = secrets.token_urlsafe(16)
        runner = web.AppRunner(
            routes.create_application(token),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=1,
        )
        loop = stack.enter_context(closing(asyncio.new_event_loop()))
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)

        async def start_site() -> None:
            await runner.setup()
            await web.SockSite(runner, listener).start()

        asyncio.run_coroutine_threadsafe(start_site(), loop).result()
        stack.callback(lambda: asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result())
        yield f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{token}/"


class _Routes:
    """Maps URLs to the service. No URL names a file: recordings and events are given by index."""

    def __init__(self, service: ReviewService) -> None:
        self._service = service
        # A slow separation or export must delay neither a verdict nor the mixture's image.
        self._executors = {
            name: ThreadPoolExecutor(1, f"review-{name}")
            for name in ("session", "mixture", "stem", "export")
        }

    def close(self) -> None:
        self._service.reader.cancel()
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)

    def create_application(self, token: str) -> web.Application:
        service = self._service

        def get_index(request: web.Request) -> int:
            return int(request.match_info["index"])

        queries: dict[str, Callable[[web.Request], Any]] = {
            "results": lambda _: service.describe_results(),
            "queue": lambda r: service.list_event_ids(_parse_query(EventFilter, r)),
            "summary": lambda r: service.summarise_verdicts(_parse_query(EventFilter, r)),
            "region": lambda r: service.describe_region(_parse_query(messages.Region, r)),
            "events": lambda r: service.describe_events(
                _EVENT_IDS.validate_json(r.query.get("ids", "[]"))
            ),
            r"events/{index:\d{1,12}}/view": lambda r: service.get_event_view(get_index(r)),
            r"recordings/{index:\d{1,12}}/view": lambda r: service.get_recording_view(get_index(r)),
        }
        commands: dict[str, tuple[type[BaseModel], Callable[[Any], Any]]] = {
            "verdict": (messages.VerdictRequest, service.save_verdict),
            "box": (messages.Region, service.save_drawn_box),
            "undo": (messages.UndoRequest, service.undo_change),
            "completion": (messages.CompletionRequest, service.save_completion),
        }
        application = web.Application(middlewares=[_create_guard(token), _report_errors])
        application.on_response_prepare.append(_add_headers)
        router, prefix = application.router, f"/{token}/"
        for path in _STATIC_DIRECTORY.iterdir():
            if path.suffix in _CONTENT_TYPES:
                router.add_get(prefix + path.name.replace("index.html", ""), _serve_file(path))
        for name, query in queries.items():
            router.add_get(f"{prefix}api/{name}", self._serve_query(query))
        for name, (message_type, command) in commands.items():
            router.add_post(f"{prefix}api/{name}", self._serve_command(message_type, command))
        router.add_get(f"{prefix}api/spectrogram", self._serve_spectrogram)
        router.add_get(f"{prefix}api/audio", self._serve_audio)
        router.add_post(f"{prefix}api/clips", self._serve_clips)
        return application

    async def _run[T](self, executor_name: str, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(
            self._executors[executor_name].submit(function, *arguments)
        )

    def _serve_query(self, query: Callable[[web.Request], Any]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return web.json_response(await self._run("session", query, request))

        return handle

    def _serve_command(self, message_type: type[BaseModel], command: Callable) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            message = message_type.model_validate_json(await request.read())
            # The verdict is saved even if the tab closes before the response.
            return web.json_response(await asyncio.shield(self._run("session", command, message)))

        return handle

    async def _serve_spectrogram(self, request: web.Request) -> web.Response:
        message = _parse_query(messages.SpectrogramRequest, request)
        executor_name = "stem" if message.stem else "mixture"
        image, warning = await self._run(executor_name, self._service.render_spectrogram, message)
        return web.Response(body=image, content_type="image/png", headers={"X-Warning": warning})

    async def _serve_audio(self, request: web.Request) -> web.Response:
        message = _parse_query(messages.AudioRequest, request)
        executor_name = "stem" if message.stem else "mixture"
        audio = await self._run(executor_name, self._service.render_audio, message)
        return web.Response(body=audio, content_type="audio/wav")

    async def _serve_clips(self, request: web.Request) -> web.StreamResponse:
        verdicts = await self._run("session", self._service.list_verdicts)

        def create_archive() -> Any:
            archive = tempfile.TemporaryFile()  # noqa: SIM115 (aiohttp closes it once it is sent)
            self._service.write_clip_archive(verdicts, archive)
            archive.seek(0)
            return archive

        archive = await self._run("export", create_archive)
        return web.Response(body=archive, content_type="application/zip")


def _parse_query[M: BaseModel](message_type: type[M], request: web.Request) -> M:
    return message_type.model_validate(dict(request.query))


def _serve_file(path: Path) -> Handler:
    content, content_type = path.read_bytes(), _CONTENT_TYPES[path.suffix]

    async def handle(_request: web.Request) -> web.Response:
        return web.Response(body=content, content_type=content_type, charset="utf-8")

    return handle


def _create_guard(token: str) -> Any:
    """Return middleware that refuses other sites, and other users of this machine."""

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        # The host name defeats DNS rebinding. The port may differ, as through an SSH tunnel.
        is_local_host = host.partition(":")[0] in (_LOOPBACK_ADDRESS, "localhost")
        is_same_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        # A link to the page, as in a notebook, is a cross-site navigation.
        is_page = request.method == "GET" and request.path == f"/{token}/"
        site = "none" if is_page else request.headers.get("Sec-Fetch-Site", "none")
        if not (is_local_host and is_same_origin and site in ("same-origin", "none")):
            raise web.HTTPForbidden(text="requests from other origins are refused")
        request_token = request.raw_path.partition("/")[2].partition("/")[0]
        if not (request_token.isascii() and secrets.compare_digest(request_token, token)):
            raise web.HTTPForbidden(text="open the URL that `uwsep review` printed")
        return await handler(request)

    return check_request


@web.middleware
async def _report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        first_error = error.errors()[0]
        message = ": ".join([*map(str, first_error["loc"]), first_error["msg"]])
        raise web.HTTPBadRequest(text=escape_control_characters(message)) from error
    except InputError as error:
        raise web.HTTPBadRequest(text=escape_control_characters(error)) from error
    except OSError as error:
        raise web.HTTPInternalServerError(text=escape_control_characters(error)) from error


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)
