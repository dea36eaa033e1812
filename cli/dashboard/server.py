"""Serves the dashboard and the metrics. Both only read the jobs' state folders."""

import html
import json
import re
import secrets
import signal
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from string import Template

from ...cluster.monitor.known_jobs import KnownJob, known_jobs, state_folder_at
from ...cluster.monitor.metrics import exposition
from ...connectors.base import Json
from ...plan.core.errors import JobError, UserError
from ..terminal import say
from .content import page_view

PORT = 8765
Views = Callable[[], list[Json]]
Pages = Mapping[str, tuple[str, Callable[[], bytes]]]  # each path's media type and content

# Any port, for the sake of SSH tunnels. A foreign name may be a site that has pointed itself at loopback.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_KINDS = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@dataclass(frozen=True)
class Notices:
    """What the page says while there is no job, and once the server is gone."""

    when_empty: str = "No job is known here yet. Start one with shardjoin submit or shardjoin run."
    when_gone: str = "The dashboard's server does not answer, so any figures here are old."


class _Server(socketserver.ThreadingTCPServer):
    """Unlike http.server's, it looks no name up."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64  # a browser asks for the page's files all at once
    pages: Pages  # open to all
    private_pages: Pages  # below /TOKEN
    token: str


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        token, slash, rest = path.removeprefix("/").partition("/")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        page = (self.server.private_pages.get(slash + rest) if has_token else None) or self.server.pages.get(path)
        if self.server.private_pages and not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._answer(HTTPStatus.FORBIDDEN, "text/plain", b"Open this page as localhost.\n")
        elif page is None and self.server.private_pages and not (has_token and slash):
            self._answer(HTTPStatus.FORBIDDEN, "text/plain", b"Open the whole address that the dashboard printed.\n")
        elif page is None:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.\n")
        else:
            self._answer(HTTPStatus.OK, page[0], page[1]())

    def log_message(self, format: str, *arguments: object) -> None:
        """The page asks every two seconds, which is not worth a line each."""

    def _answer(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {
                **_HEADERS,
                "Content-Type": f"{kind}; charset=utf-8",
                "Content-Length": len(content),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)


def serve_until_stopped(port: int | None, metrics: str | None, state_dirs: list[str]) -> None:
    jobs = [KnownJob(state_folder_at(location)) for location in state_dirs]
    for job in jobs:
        if job.view() is None:
            raise UserError("--state-dir", f"{job.state} holds no job.", "Name the folder that has job.json.")
    views = views_of(jobs)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if metrics:
            host, _, number = metrics.rpartition(":")
            if not host or not re.fullmatch(r"\d{1,5}", number):
                raise UserError(
                    "--metrics", f"{metrics!r} is not an address.", "Write HOST:PORT, such as 10.0.0.5:9464."
                )
            address = stack.enter_context(_serving(host, int(number), _metrics(views), {}))
            say(f"Metrics: {address}metrics")
        notices = Notices("The state folders that were named are gone, or cannot be read.") if jobs else Notices()
        stack.enter_context(serving_dashboard(views, notices, port))
        threading.Event().wait()


def views_of(jobs: list[KnownJob]) -> Views:
    """Of these jobs, or else of all that are known here."""

    def views() -> list[Json]:
        if not jobs:
            return [view for _, view in known_jobs(lambda _: None)]
        found = []
        for job in jobs:
            with suppress(OSError, JobError):  # the page says that the job is gone
                found.append(job.view())
        return list(filter(None, found))

    return views


@contextmanager
def serving_dashboard(views: Views, notices: Notices, port: int | None = None) -> Iterator[None]:
    """Every user of the machine can reach loopback, so all but the metrics lies behind a token in the address."""
    folder, texts = Path(__file__).parent, {name: html.escape(text) for name, text in asdict(notices).items()}
    pages = {
        "/": ("text/html", Template((folder / "dashboard.html").read_text("utf-8")).substitute(texts).encode),
        **{
            f"/{file.name}": (_KINDS[file.suffix], file.read_bytes)
            for file in folder.iterdir()
            if file.suffix in _KINDS
        },
        **_metrics(views),
        "/jobs.json": ("application/json", lambda: json.dumps(list(map(page_view, views()))).encode()),
    }
    with ExitStack() as stack:
        try:
            address = stack.enter_context(_serving("127.0.0.1", PORT if port is None else port, _metrics(views), pages))
        except UserError:
            if port is not None:
                raise
            address = stack.enter_context(_serving("127.0.0.1", 0, _metrics(views), pages))
        say(f"Dashboard: {address}")
        yield


def _metrics(views: Views) -> Pages:
    return {"/metrics": ("text/plain; version=0.0.4", lambda: exposition(views()).encode(errors="replace"))}


@contextmanager
def _serving(host: str, port: int, pages: Pages, private_pages: Pages) -> Iterator[str]:
    try:
        server = _Server((host, port), _Handler)
    except (OSError, OverflowError) as error:
        raise UserError(f"{host}:{port}", f"cannot listen here: {error}.", "Choose another address.") from None
    server.pages, server.private_pages, server.token = pages, private_pages, secrets.token_hex(16)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}/" + (f"{server.token}/" if private_pages else "")
        finally:
            server.shutdown()
