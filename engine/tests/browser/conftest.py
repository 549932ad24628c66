"""Starts Chromium and Firefox, and makes journals for the review page.

QWEN_RUN_BIN is the program. The browsers are QWEN_RUN_TEST_CHROMIUM and QWEN_RUN_TEST_FIREFOX, or else on the path.
"""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

BROWSERS = {
    "chromium": {"args": ["--disable-quic", "--disable-background-networking"]},
    "firefox": {"channel": "moz-firefox"},
}

SCHEMA = {
    "type": "object",
    "properties": {
        "person": {"type": "string", "maxLength": 40},
        "date": {"type": "string", "format": "date"},
        "yen": {"$ref": "#/$defs/yen"},
        "memo": {"type": "string"},
    },
    "required": ["person", "date", "yen"],
    "additionalProperties": False,
    "$defs": {"yen": {"type": ["integer", "null"], "minimum": 0}},
}


def line(record, name, text, person, confidence, schema=SCHEMA):
    """A journal's line. Without a person it is an error."""
    origin = {"version": 1, "record": record, "input": str(record), "settings": {"format": "f"}}
    origin |= {"texts": {"text": text}, "schemas": {"f": schema} if record == 1 else {}}
    if person is None:
        return {"id": name, "error": text, "usable": False, "batch": origin}
    start = text.index(person)
    return {
        "id": name,
        "content": json.dumps({"person": person, "date": "2025-03-05", "yen": 3960}),
        "usable": True,
        "status": "valid",
        "checks": [{"name": "schema", "passed": True}],
        "sources": {"/person": {"start": start, "end": start + len(person), "text": person, "field": "text"}},
        "confidence": {"/person": 0.99, "/date": 0.99, "/yen": confidence},
        "batch": origin,
    }


LINES = [
    line(1, "sure", "Ann paid 3960.", "Ann", 0.99),
    line(2, "unsure", "🍣𠮷 の森さんが払った", "森", 0.4),
    line(3, "failed", "the file is a scan", None, None),
]


def field(page, name):
    return page.locator("label", has=page.get_by_text(name, exact=True)).locator("textarea")


def save(page, path):
    if page.context.browser.browser_type.name == "firefox":
        # Playwright does not hear of Firefox's downloads, so the file is taken on its way there.
        page.evaluate("""() => {
            const address = URL.createObjectURL;
            URL.createObjectURL = (file) => address((window.savedFile = file));
        }""")
        page.keyboard.press("s")
        path.write_text(page.evaluate("savedFile.text()"))
    else:
        with page.expect_download() as download:
            page.keyboard.press("s")
        assert download.value.suggested_filename == "out.corrections.jsonl"
        download.value.save_as(path)
    return [json.loads(it) for it in path.read_text().splitlines()]


@pytest.fixture(scope="session", params=BROWSERS)
def launcher(request):
    """A kind of browser, and the options that start it."""
    name, variable = request.param, f"QWEN_RUN_TEST_{request.param.upper()}"
    program = os.environ.get(variable) or shutil.which(f"{name}-esr") or shutil.which(name)
    assert program, f"install {name}, or set {variable}"
    with sync_playwright() as playwright:
        yield getattr(playwright, name), {"executable_path": program, **BROWSERS[name]}


@pytest.fixture(scope="session")
def browser(launcher):
    kind, options = launcher
    with kind.launch(**options) as browser:
        yield browser


@pytest.fixture
def command(tmp_path):
    def run(*args):
        return subprocess.run([os.environ["QWEN_RUN_BIN"], *args], cwd=tmp_path, check=False).returncode

    return run


@pytest.fixture
def write_page(command, tmp_path):
    """Gives the address of the page of some lines."""

    def write(lines, *args):
        (tmp_path / "out.jsonl").write_text("".join(json.dumps(it) + "\n" for it in lines))
        assert command("review", "out.jsonl", *args) == 0
        return (tmp_path / "out.review.html").as_uri()

    return write


@pytest.fixture
def review(browser, write_page):
    """Opens an address, or the page of some lines. A script error, a dialog or a request fails the test."""
    context, surprises = browser.new_context(), []
    context.on("weberror", lambda error: surprises.append(error.error))
    context.on("console", lambda message: surprises.append(message.text))
    local = ("file:", "blob:", "data:")
    context.on("request", lambda request: request.url.startswith(local) or surprises.append(request.url))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))

    def open_page(lines, *args):
        page = context.new_page()
        page.goto(lines if isinstance(lines, str) else write_page(lines, *args))
        return page

    yield open_page
    context.close()
    assert surprises == []
