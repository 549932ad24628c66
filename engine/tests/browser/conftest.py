"""Starts Chromium, and makes journals for the review page.

QWEN_RUN_BIN is the program. Chromium is QWEN_RUN_TEST_CHROMIUM, or else on the path.
"""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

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


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("QWEN_RUN_TEST_CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or set QWEN_RUN_TEST_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-quic", "--disable-background-networking"]
        )


@pytest.fixture
def command(tmp_path):
    def run(*args):
        return subprocess.run([os.environ["QWEN_RUN_BIN"], *args], cwd=tmp_path, check=False).returncode

    return run


@pytest.fixture
def review(browser, command, tmp_path):
    """Opens the page of some lines. A script error, a dialog or a request fails the test."""
    context, surprises = browser.new_context(offline=True), []
    context.on("weberror", lambda error: surprises.append(error.error))
    context.on("console", lambda message: surprises.append(message.text))
    context.on("request", lambda request: request.url.startswith(("file:", "blob:")) or surprises.append(request.url))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))

    def open_page(lines, *args):
        (tmp_path / "out.jsonl").write_text("".join(json.dumps(it) + "\n" for it in lines))
        assert command("review", "out.jsonl", *args) == 0
        page = context.new_page()
        page.goto((tmp_path / "out.review.html").as_uri())
        return page

    yield open_page
    context.close()
    assert surprises == []
