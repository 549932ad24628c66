"""The pictures of a document's pages. Needs the folder of the `test_models` example in QWEN_RUN_TEST_MODELS."""

import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import field, save
from playwright.sync_api import expect

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def receipt(command, tmp_path):
    """The page of a photo whose answer has the cash for the total, and the middle of each of its words."""
    (tmp_path / "in").mkdir()
    shutil.copy(EXAMPLES / "payments/photo.jpg", tmp_path / "in")
    model = Path(os.environ["QWEN_RUN_TEST_MODELS"]) / "thinker.gguf"
    command("batch", "in", "-o", "out.jsonl", "-m", model, "--schema", EXAMPLES / "payment.json", "--max-tokens", "9")
    line = json.loads((tmp_path / "out.jsonl").read_text())
    text, page = line["batch"]["texts"]["prompt"], line["batch"]["pages"][0]
    cash = {"start": text.index("5,000"), "end": text.index("5,000") + 5, "text": "5,000"}
    content = json.dumps({"person": "?", "date": "2000-01-01", "yen": 5000})
    line |= {"content": content, "usable": True, "status": "valid", "sources": {"/yen": cash}, "attempts": []}
    (tmp_path / "out.jsonl").write_text(json.dumps(line | {"checks": [{"name": "schema", "passed": True}]}))
    assert command("review", "out.jsonl") == 0
    middles = {text[start:end]: ((x0 + x1) / 2e4, (y0 + y1) / 2e4) for start, end, x0, y0, x1, y1, _ in page["words"]}
    return (tmp_path / "out.review.html").as_uri(), middles


def test_a_value_is_boxed_and_a_click_takes_a_word(review, receipt, tmp_path):
    address, middles = receipt
    page = review(address)
    figure = page.locator("figure")
    expect(figure.locator("img")).to_have_js_property("naturalWidth", 720)
    whole, box = figure.bounding_box(), figure.locator("mark").bounding_box()
    assert (box["y"] + box["height"] / 2 - whole["y"]) / whole["height"] == pytest.approx(0.725, abs=0.015)

    for name, word in [("yen", "4,510"), ("date", "2025年"), ("person", "鈴木")]:
        x, y = next(middle for text, middle in middles.items() if word in text)
        field(page, name).click()
        figure.click(position={"x": x * whole["width"], "y": y * whole["height"]})
    page.keyboard.press("Enter")
    answer = {"person": "鈴木美咲", "date": "2025-08-21", "yen": 4510}
    assert save(page, tmp_path / "saved.jsonl")[0]["answer"] == answer
