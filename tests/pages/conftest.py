import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from service.ads import require

# Chromium may reach nothing but loopback.
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-proxy-server", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)
_PATIENCE_MS = 240_000


@pytest.fixture(autouse=True)
def empty_home(here, monkeypatch):
    """No job, node or token is known."""
    monkeypatch.setenv("SHARDJOIN_HOME", str(here / "home"))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before another file's tests start theirs
def browser():
    require("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET, timeout=_PATIENCE_MS)


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on a script's error, a dialog, or anything that the page's policy blocks."""
    contexts, faults = [], []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:  # a server may be gone by design
            faults.append(message.text)

    def open_page(address, width=1400, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("console", note)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
