"""Learning, rules in jq's language, and audits. The clerk takes Ann's deposit of 120 yen for what she paid."""

import datetime
import json

import pydantic
import pytest
import qwen_run


class Payment(pydantic.BaseModel):
    person: str
    date: datetime.date
    yen: int


def text(yen):
    return f"Ann, 2025-03-05\nDeposit 120\nPaid {yen}"


def payment(yen):
    return Payment(person="Ann", date=datetime.date(2025, 3, 5), yen=yen)


PAIRS = [(text(yen), payment(yen)) for yen in range(300, 308)]


@pytest.fixture
def labels(tmp_path):
    lines = (json.dumps({"text": text, "answer": answer.model_dump(mode="json")}) for text, answer in PAIRS)
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))
    return tmp_path / "labels.jsonl"


def test_labels_may_be_pairs_a_file_or_what_was_learned(clerk, labels):
    learned = clerk.learn(PAIRS, Payment)
    assert [it["pointer"] for it in learned.lesson["fields"] if it["is_used"]] == ["/yen"]
    for learn in [learned, PAIRS, labels]:
        assert clerk.extract(text(555), Payment, learn=learn) == payment(555)
    results = clerk.extract_many([text(7), text(8)], Payment, learn=iter(PAIRS))
    assert [it.spans["/yen"].text for it in results] == ["7", "8"]
    with pytest.raises(qwen_run.InputError, match="pairs of a text"):
        clerk.extract(text(1), Payment, learn=[1, 2])
    with pytest.warns(qwen_run.QwenRunWarning, match="lacks the value at /yen in the labels 9"):
        clerk.learn([*PAIRS, (text(1), payment(2))], Payment)


def test_a_batch_learns_and_is_audited(clerk, labels, tmp_path):
    (tmp_path / "in.csv").write_text(f'id,text\na,"{text(555)}"\n')
    journal = tmp_path / "out.jsonl"
    summary = clerk.batch(tmp_path / "in.csv", journal, template="{text}", schema=Payment, learn=labels)
    assert summary.lesson["labels"] == 8
    assert qwen_run.audit(journal)["ids"] == ["a"]
    (tmp_path / "checked.jsonl").write_text(json.dumps({"id": "a", "answer": payment(555).model_dump(mode="json")}))
    assert qwen_run.audit(journal, corrections=tmp_path / "checked.jsonl")["wrong"] == 0


def test_a_rule_may_be_in_jq(clerk):
    assert "its left side is 120" in clerk.decide(text(1), Payment, rule=".yen < 100").error
    assert clerk.extract(text(1), Payment, rule='if .yen > 99 then error("too dear") end', retries=1).person == "Bob"
