"""Images, and reranking."""

from pathlib import Path

import PIL.Image
import pytest
import qwen_run
from conftest import load

PHOTO = Path(__file__).parents[3] / "engine/examples/payments/photo.jpg"


@pytest.fixture(scope="module")
def seer():
    return load("seer")


@pytest.mark.parametrize("image", [PHOTO, str(PHOTO), PHOTO.read_bytes(), PIL.Image.new("P", (40, 30))], ids=type)
def test_an_image_may_be_a_path_bytes_or_pillows(seer, image):
    assert "Ann" in seer.generate("Who?", images=[image], image_tokens=20).content


def test_a_message_has_images_but_its_strings_are_no_paths(seer):
    assert "Ann" in seer.chat([{"role": "user", "content": "Who?", "images": [PHOTO]}], image_tokens=20).content
    with pytest.raises(qwen_run.InputError, match="no address or path"):
        seer.chat([{"role": "user", "content": "Who?", "images": [str(PHOTO)]}])


@pytest.mark.parametrize(("image", "words"), [("absent.png", "absent.png"), (b"?", "image 1"), (7, "give a path")])
def test_a_bad_image_is_refused(seer, image, words):
    with pytest.raises(qwen_run.InputError, match=words):
        seer.generate("Who?", images=[image])


def test_scores_come_in_the_order_of_the_texts():
    reranker = load("reranker")
    scores = reranker.rerank("A drink?", ["tea", "Oslo"])
    assert scores[::-1] == reranker.rerank("A drink?", iter(["Oslo", "tea"])) != scores
    with pytest.raises(qwen_run.InputError, match="in a list"):
        reranker.rerank("A drink?", "tea")
