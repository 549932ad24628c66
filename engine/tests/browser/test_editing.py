"""Typing into the page, and finding one's way in it."""

import json

import pytest
from conftest import LINES, field, line, save
from playwright.sync_api import expect

ITEM = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "yen": {"type": "integer"}, "memo": {"type": "string"}},
    "required": ["name", "yen"],
}
ORDER = {
    "type": "object",
    "properties": {"items": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/item"}}, {"type": "null"}]}},
    "$defs": {"item": ITEM},
}


def order(record, count):
    items = [{"name": f"item {n}", "yen": n} for n in range(count)]
    confidence = {f"/items/{n}/{key}": 0.99 - n / 100 for n in range(count) for key in ["name", "yen"]}
    own = {"content": json.dumps({"items": items}), "confidence": confidence, "sources": None}
    return line(record, f"order {record}", "An order", "An", 1, ORDER) | own


@pytest.mark.parametrize("width", [1280, 400])
def test_a_refusal_is_in_view_and_the_next_record_begins_at_its_top(review, width):
    page = review([order(1, 30), order(2, 30)])
    page.set_viewport_size({"width": width, "height": 600})
    field(page, "items.15.yen").fill("many")
    field(page, "items.0.yen").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#faults li")).to_be_in_viewport(ratio=0.9)
    expect(field(page, "items.15.yen")).to_be_in_viewport(ratio=0.9)
    field(page, "items.15.yen").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="order 2")).to_be_in_viewport()


def test_blanks_and_dates_are_taken_as_people_type_them(review, tmp_path):
    page = review(LINES[:1])
    for blank in ["", " \u3000"]:
        for name in ["person", "date", "memo"]:
            field(page, name).fill(blank)
        page.keyboard.press("Enter")
        expect(page.locator("#faults li")).to_have_text(["person is required", "date is required"])
    page.keyboard.press("Escape")
    for day, typed in enumerate(["2025-04-01 ", "２０２５－０４－０２", "2025年4月3日"], 1):
        field(page, "date").fill(typed)
        page.keyboard.press("Enter")
        assert save(page, tmp_path / "fixes.jsonl")[0]["answer"]["date"] == f"2025-04-0{day}"


def test_tab_selects_the_next_value(review, tmp_path):
    page = review(LINES[:1])
    page.keyboard.type("eBo")
    for text in ["2025-01-02", "7"]:
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    assert save(page, tmp_path / "fixes.jsonl")[0]["answer"] == {"person": "Bo", "date": "2025-01-02", "yen": 7}


def test_items_are_added_and_removed_and_keep_their_confidences(review, tmp_path):
    page = review([order(1, 3)])
    field(page, "items.2.yen").fill("20")
    page.get_by_role("button", name="Remove items.0").dblclick()
    page.get_by_text("Add to items").click()
    page.keyboard.type("new\n")
    expect(page.locator("#faults")).to_have_text("items.2.yen is required")
    field(page, "items.2.yen").fill("5")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("label small")).to_have_text(["98%", "98%", "", "97%", "", "", "", "", ""])
    assert save(page, tmp_path / "fixes.jsonl")[0]["answer"]["items"] == [
        {"name": "item 1", "yen": 1},
        {"name": "item 2", "yen": 20},
        {"name": "new", "yen": 5},
    ]


def test_a_list_of_objects_is_a_grid(review):
    page = review([order(1, 3)])
    expect(page.locator(".grid th")).to_have_text(["name", "yen", "memo", ""])
    name, yen, below = (field(page, it).bounding_box() for it in ["items.0.name", "items.0.yen", "items.1.yen"])
    assert name["y"] == yen["y"] < below["y"] and name["x"] < yen["x"] == below["x"]
    field(page, "items.0.yen").click()
    page.keyboard.press("Control+ArrowDown")
    expect(field(page, "items.1.yen")).to_be_focused()


def test_a_rejected_or_cut_answer_is_there_to_be_mended(review):
    rejected = LINES[0] | {"usable": False, "status": "rejected", "confidence": None}
    page = review([rejected, rejected | {"content": '{"person": "An', "batch": LINES[1]["batch"]}])
    expect(field(page, "person")).to_have_value("Ann")
    field(page, "yen").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("textarea")).to_have_value('{"person": "An')
    page.keyboard.press("a")
    expect(page.locator("#faults")).to_contain_text("is not JSON")
    expect(page.locator(".row small")).to_have_text(["corrected", "rejected"])


def test_long_ids_show_where_they_differ(review):
    names = [f"{'scans/of/the/year/' * 5}{n}{'-signed-copy' * 5}.pdf" for n in [7, 8, 8]]
    page = review([line(n, name, "Ann paid.", "Ann", 0.9) for n, name in enumerate(names, 1)])
    is_in_view = """(bdi, digit) => {
        const [range, node] = [new Range(), bdi.lastChild.firstChild];
        range.setStart(node, node.data.indexOf(digit));
        range.setEnd(node, node.data.indexOf(digit) + 1);
        return range.getBoundingClientRect().right < bdi.getBoundingClientRect().right;
    }"""
    assert page.locator(".row bdi").first.evaluate(is_in_view, "7")
    expect(page.locator(".row").last).to_contain_text("#3")


def test_search_matches_values_and_not_the_names_of_fields(review):
    page = review(LINES)
    for words, names in [("2025-03", ["unsure", "sure"]), ("person", [])]:
        page.fill("#search", words)
        expect(page.locator(".row bdi")).to_have_text(names)


@pytest.mark.parametrize(("confidence", "remarks"), [(0.3, 1), (0.99, 0)])
def test_a_list_that_may_lack_an_item_says_so(review, confidence, remarks):
    page = review([order(1, 2) | {"confidence": {"/items": confidence}}])
    expect(field(page, "items.0.yen")).to_be_visible()
    expect(page.get_by_text("An item may be missing")).to_have_count(remarks)
