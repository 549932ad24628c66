"""Typed extraction."""

import asyncio
import dataclasses
import datetime
import itertools
import pickle
import threading

import pandas
import polars
import pydantic
import pytest
import qwen_run

ANN = "🍣\ud83d Ann paid 120 yen on March 5, 2025."
BOB = "Bob paid 75 yen on 2025-04-01."


class Payment(pydantic.BaseModel):
    person: str
    date: datetime.date
    yen: int


class Cheap(Payment):
    @pydantic.field_validator("yen")
    @classmethod
    def is_cheap(cls, yen):
        if yen > 100:
            raise ValueError("too dear")
        return yen


@dataclasses.dataclass
class Record:
    person: str
    date: datetime.date
    yen: int


def test_a_model_a_dataclass_and_a_schema_give_their_own_types(clerk):
    fields = {"person": "Ann", "date": datetime.date(2025, 3, 5), "yen": 120}
    assert clerk.extract(ANN, Payment, ground=True) == Payment(**fields)
    assert clerk.extract(ANN, Record) == Record(**fields)
    assert clerk.extract(ANN, Payment.model_json_schema()) == fields | {"date": "2025-03-05"}


def test_spans_index_the_text_and_not_the_instruction(clerk):
    result = clerk.decide(ANN, Payment, instruction="Was it Ann, and 120?", ground=True, confidence=True)
    assert {at: ANN[span.start : span.end] for at, span in result.spans.items()}["/date"] == "March 5, 2025"
    assert result.spans["/person"].start == ANN.index("Ann")
    assert result.confidence.keys() == {"/person", "/date", "/yen"}


def test_a_validators_complaint_feeds_the_retry(clerk):
    with pytest.raises(qwen_run.RejectedError, match="/yen.*too dear") as raised:
        clerk.extract(ANN, Cheap)
    assert pickle.loads(pickle.dumps(raised.value)).result.value is None
    result = clerk.decide(ANN, Cheap, retries=1)
    assert (result.value.yen, result.status) == (75, "retried_valid")


def test_a_rule_rejects_holds_or_raises(clerk):
    assert clerk.decide(ANN, Payment, rules=[lambda it: f"not {it.person}"]).error == "not Ann"
    with pytest.raises(qwen_run.NeedsReviewError, match="look") as raised:
        clerk.extract(ANN, Payment, rules=[lambda _: qwen_run.Review("look")])
    assert raised.value.result.held.yen == 120
    with pytest.raises(ZeroDivisionError):
        clerk.extract(ANN, Payment, rules=[lambda _: 1 / 0])
    with pytest.raises(TypeError, match="return None"):
        clerk.extract(ANN, Payment, rules=[lambda _: True])
    assert clerk.extract(ANN, Payment, rules=[lambda _: clerk.decide(BOB, Payment).error]).yen == 120


@pytest.mark.parametrize(
    ("text", "schema", "options", "error", "words"),
    [
        (ANN, Payment, {"temprature": 0}, qwen_run.InputError, "temperature"),
        (ANN, Payment, {"temperature": float("nan")}, qwen_run.InputError, "wrong"),
        (ANN, {"type": "nothing"}, {}, qwen_run.SchemaError, "type"),
        (ANN, "{}", {}, qwen_run.SchemaError, "json.loads"),
        (ANN, qwen_run.Engine, {}, qwen_run.SchemaError, "dataclass"),
        (b"bytes", Payment, {}, qwen_run.InputError, "not a string"),
        ("1" * 3000, Payment, {}, qwen_run.TooLongError, "split"),
        ("?", {"type": "string", "minLength": 50}, {"max_tokens": 3}, qwen_run.IncompleteError, "limit"),
    ],
    ids=lambda it: str(it)[:12].encode("ascii", "replace").decode(),
)
def test_each_fault_has_its_exception(clerk, text, schema, options, error, words):
    with pytest.raises(error, match=words):
        clerk.extract(text, schema, **options)


def test_many_texts_come_in_order_and_a_bad_one_is_a_result(clerk):
    results = list(clerk.extract_many([ANN, None, " ", "1" * 3000, BOB] * 20, Payment))
    assert [it.value and it.value.yen for it in results] == [120, None, None, None, 75] * 20
    assert [it.status for it in results[:5]] == ["valid", "error", "error", "error", "valid"]
    with pytest.raises(qwen_run.TooLongError):
        clerk.extract_many([], Payment, instruction="1" * 3000)


def test_texts_are_read_lazily_and_results_before_a_failure_are_given(clerk):
    counter = itertools.count()
    assert next(clerk.extract_many((BOB for _ in counter), Payment)).usable
    assert next(counter) < 100

    results = clerk.extract_many((f"{BOB} {1 / n}" for n in [1, 0]), Payment)
    assert next(results).usable
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_slow_text_holds_up_no_other(clerk):
    others_done = threading.Event()
    count = itertools.count(1)

    def rule(payment):
        if payment.person == "Ann":
            assert others_done.wait(120)
        elif next(count) == 100:
            others_done.set()

    results = clerk.extract_many([ANN] + [BOB] * 100, Payment, rules=[rule])
    assert [it.value.yen for it in results] == [120] + [75] * 100


def test_many_tasks_run_together(clerk):
    async def main():
        return await asyncio.gather(*(clerk.aextract(text, Payment) for text in [ANN, BOB] * 50))

    for _ in range(2):
        assert [it.yen for it in asyncio.run(main())] == [120, 75] * 50


def test_a_column_becomes_a_frame(clerk):
    frame = clerk.extract_frame(pandas.Series([BOB, None], index=["a", "b"]), Payment)
    assert list(frame) == ["person", "date", "yen", "status", "error"]
    assert (frame.loc["a", "yen"], str(frame["yen"].dtype), list(frame["status"])) == (75, "Int64", ["valid", "error"])

    frame = clerk.extract_frame(polars.Series([None, BOB]), Record)
    assert frame.row(1) == ("Bob", datetime.date(2025, 4, 1), 75, "valid", None)
    assert clerk.extract_frame(polars.Series([], dtype=polars.String), Record).shape == (0, 5)


def test_a_field_with_aliases_fills_its_column(clerk):
    class Aliased(pydantic.BaseModel):
        who: str = pydantic.Field(alias="person")
        date: str
        total: int = pydantic.Field(validation_alias=pydantic.AliasChoices("yen", "sum"))

    assert clerk.extract_frame(polars.Series([BOB]), Aliased).row(0) == ("Bob", "2025-04-01", 75, "valid", None)


def test_a_rule_that_raises_ends_a_batch(clerk, tmp_path):
    (tmp_path / "in").write_text("Bob\n" * 500)
    with pytest.raises(AttributeError, match="typo"):
        clerk.batch(tmp_path / "in", tmp_path / "out", input_format="lines", schema=Payment, rules=[lambda it: it.typo])
    assert len((tmp_path / "out").read_text().splitlines()) < 100


def test_a_batch_resumes_and_becomes_a_table(clerk, tmp_path):
    source, journal = tmp_path / "in.csv", tmp_path / "out.jsonl"
    for count in (1, 2):
        source.write_text("text,yen\n" + "Bob paid 75,75\n" * count)
        summary = clerk.batch(source, journal, template="{text}", schema=Cheap, expect="yen")
        assert (summary.done, summary.usable, summary.score["right"]) == (count, count, count)
    assert (
        qwen_run.write_table(journal, tmp_path / "t.parquet")
        == qwen_run.write_review(journal, tmp_path / "r.html")
        == 2
    )
    assert polars.read_parquet(tmp_path / "t.parquet").row(0) == (1, "Bob", datetime.date(2025, 4, 1), 75, "valid")
    assert qwen_run.merge([journal], tmp_path / "all.jsonl") == []
    assert qwen_run.read_document(source).startswith("text,yen")


def test_check_needs_no_model():
    samples = [f'{{"person":"Bob","date":"2025-04-01","yen":{yen}}}' for yen in (75, 76)]
    report = qwen_run.check(Payment, samples, ground=True, source=BOB)
    assert [it["accepted"] for it in report["samples"]] == [True, False]
