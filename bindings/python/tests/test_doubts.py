"""What the engine knows to be suspect reaches the caller."""

import datetime

import pydantic
import pytest
import qwen_run


class Payment(pydantic.BaseModel):
    person: str
    date: datetime.date
    yen: int


def test_a_document_that_was_read_in_part_is_held(clerk, tmp_path):
    (tmp_path / "a.eml").write_text(
        "From: a@example.com\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nAnn paid 120 yen on 5 March 2025.\n"
        f"--b\nContent-Type: image/png; name=receipt.png\nContent-Transfer-Encoding: base64\n\n{'A' * 40_000}\n--b--\n"
    )
    with pytest.warns(match="receipt.png"):
        text = qwen_run.read_document(tmp_path / "a.eml")
    with pytest.raises(qwen_run.NeedsReviewError, match="receipt.png") as raised:
        clerk.extract(text, Payment)
    result = raised.value.result
    assert ([doubt.kind for doubt in result.doubts], result.held.yen) == (["unread"], 120)
    assert clerk.extract(text, Payment, accept=["unread"]).yen == 120


@pytest.mark.parametrize(
    ("kind", "allowed"),
    [
        (datetime.datetime, [True, True]),
        (pydantic.NaiveDatetime, [True, False]),
        (pydantic.AwareDatetime, [False, True]),
    ],
)
def test_a_datetime_needs_a_zone_only_if_its_type_does(kind, allowed):
    samples = qwen_run.check(kind, ['"2025-04-10T14:00:00"', '"2025-04-10T14:00:00+09:00"'])["samples"]
    assert [sample["accepted"] for sample in samples] == allowed
