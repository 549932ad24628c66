//! Makes one tree of the answers to the parts of a text.

use std::collections::HashSet;
use std::mem::discriminant;

use super::tree::{Item, Leaf, Tree};

/// `trees` are in the order of the text. Lists are joined, objects are joined by member, and of single values the
/// likeliest is taken. A null says only that a part lacks the value.
pub fn join(mut trees: Vec<Tree>) -> Tree {
    let is_null = |tree: &Tree| matches!(tree, Tree::Leaf(leaf) if leaf.found.value.is_null());
    if !trees.iter().all(is_null) {
        trees.retain(|tree| !is_null(tree));
    }
    let Some(kind) = trees.iter().max_by_key(|tree| tree.leaves().len()).map(discriminant) else { return Tree::null() };
    let (mut leaves, mut lists, mut members) = (Vec::new(), Vec::new(), Vec::<(String, Vec<Tree>)>::new());
    for tree in trees.into_iter().filter(|tree| discriminant(tree) == kind) {
        match tree {
            Tree::Leaf(leaf) => leaves.push(*leaf),
            Tree::List(items) => lists.push(items),
            Tree::Object(own) => {
                for (key, tree) in own {
                    match members.iter_mut().find(|(known, _)| *known == key) {
                        Some((_, trees)) => trees.push(tree),
                        None => members.push((key, vec![tree])),
                    }
                }
            }
        }
    }
    match (leaves.is_empty(), lists.is_empty()) {
        (false, _) => likeliest(leaves),
        (_, false) => Tree::List(join_lists(lists)),
        _ => Tree::Object(members.into_iter().map(|(key, trees)| (key, join(trees))).collect()),
    }
}

/// The earliest of the likeliest, with each other value as its rival.
fn likeliest(mut leaves: Vec<Leaf>) -> Tree {
    leaves.sort_by(|a, b| b.found.confidence.total_cmp(&a.found.confidence));
    let mut seen = HashSet::new();
    leaves.retain(|leaf| seen.insert(Tree::Leaf(leaf.clone().into()).identity()));
    let mut best = leaves.remove(0);
    best.rivals.extend(leaves.into_iter().map(|leaf| leaf.found));
    Tree::Leaf(best.into())
}

fn join_lists(lists: Vec<Vec<Item>>) -> Vec<Item> {
    let (mut joined, mut labels) = (Vec::<Item>::new(), HashSet::new());
    // The indices of the items whose part may yet overlap another.
    let mut open = Vec::new();
    // Whether an item is from a sentence that was read again, and so comes after the later items of its part.
    let mut has_inner = false;
    for mut items in lists {
        // A word without a place, such as a tag, means the same in every part.
        let is_label = |item: &Item| matches!(&item.tree, Tree::Leaf(it) if it.found.source.is_none() && !it.found.value.is_number());
        items.retain(|item| {
            !(item.tree.leaves().is_empty() || is_label(item) && labels.contains(&item.tree.identity()))
        });
        labels.extend(items.iter().filter(|item| is_label(item)).map(|item| item.tree.identity()));
        let Some(start) = items.first().map(|item| item.part.start) else { continue };
        open.retain(|&index: &usize| joined[index].part.end > start);

        // Each earlier item stands for one new one at most, and equal ones are matched first.
        let (mut unmatched, mut twins) = (open.clone(), vec![None; items.len()]);
        for is_same in [is_repeat, is_rereading] {
            for (item, twin) in items.iter().zip(&mut twins).filter(|(_, twin)| twin.is_none()) {
                *twin =
                    unmatched.iter().position(|&index| is_same(&joined[index], item)).map(|at| unmatched.remove(at));
            }
        }
        for (item, twin) in items.into_iter().zip(twins) {
            match twin {
                Some(index) => {
                    let earlier = std::mem::replace(&mut joined[index].tree, Tree::null());
                    let may_be_several = places(&item).is_empty();
                    joined[index] = Item { tree: join(vec![earlier, item.tree]), may_be_several, ..item };
                }
                None => {
                    has_inner |= joined
                        .iter()
                        .rev()
                        .take(open.len())
                        .any(|it| it.part != item.part && it.part.end >= item.part.end);
                    open.push(joined.len());
                    joined.push(item);
                }
            }
        }
    }
    if has_inner {
        joined.sort_by_cached_key(|item| places(item).into_iter().min().map_or(item.part.start, |(start, _)| start));
    }
    joined
}

/// The places of an item's values in the text that was split.
fn places(item: &Item) -> Vec<(usize, usize)> {
    let spans = item.tree.leaves().into_iter().filter_map(|leaf| leaf.source.as_ref());
    spans.filter(|span| span.field == item.field).map(|span| (span.start, span.end)).collect()
}

/// How many places of `later` meet one of `earlier`, and how many it has.
fn shared_places(earlier: &Item, later: &Item) -> (usize, usize) {
    let (earlier, later) = (places(earlier), places(later));
    let meets = |&&(start, end): &&_| earlier.iter().any(|it| it.0 < end && start < it.1);
    (later.iter().filter(meets).count(), later.len())
}

/// Equal values, from the same place if they have one. The same payment may well be made twice.
fn is_repeat(earlier: &Item, later: &Item) -> bool {
    let (shared, all) = shared_places(earlier, later);
    (shared > 0 || all == 0) && earlier.tree.identity() == later.tree.identity()
}

/// Other values, but mostly from the same places, as when one part ends within the item.
fn is_rereading(earlier: &Item, later: &Item) -> bool {
    let (shared, all) = shared_places(earlier, later);
    2 * shared > all.min(places(earlier).len())
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use serde_json::{Value, json};

    use super::*;
    use crate::report::Conflict;
    use qwen_run_format::Span;

    /// A tree in which `"a@5"` is the value `a` at offset 5, and `"a?"` has a low confidence. Offsets from 1,000 are in
    /// another field.
    fn tree(value: &Value, part: &Range<usize>) -> Tree {
        match value {
            Value::Array(items) => Tree::List(
                items
                    .iter()
                    .map(|it| Item { tree: tree(it, part), part: part.clone(), field: None, may_be_several: false })
                    .collect(),
            ),
            Value::Object(members) => {
                Tree::Object(members.iter().map(|(key, it)| (key.clone(), tree(it, part))).collect())
            }
            Value::String(text) => {
                let (confidence, text) = text.strip_suffix('?').map_or((0.9, text.as_str()), |text| (0.4, text));
                let (text, start) = text.split_once('@').map_or((text, None), |(text, at)| (text, at.parse().ok()));
                let span = |start: usize| -> Span {
                    let field = (start >= 1000).then_some("other");
                    serde_json::from_value(json!({"start": start, "end": start + 1, "text": text, "field": field}))
                        .unwrap()
                };
                let found = Conflict { value: text.into(), confidence, source: start.map(span) };
                Tree::Leaf(Leaf { json: json!(text).to_string(), found, rivals: Vec::new(), doubts: Vec::new() }.into())
            }
            _ => Tree::null(),
        }
    }

    /// The answers are to parts of 100 characters that overlap by 20.
    fn joined(answers: &[Value]) -> (Value, Vec<String>) {
        let trees = answers.iter().zip((0..).step_by(80)).map(|(answer, start)| tree(answer, &(start..start + 100)));
        let written = join(trees.collect()).write(true);
        (serde_json::from_str(&written.content).unwrap(), written.conflicts.into_keys().collect())
    }

    #[test]
    fn an_item_in_an_overlap_comes_once_and_an_equal_one_elsewhere_stays() {
        let answers = [json!(["a@10", "a@90"]), json!(["a@90", "a@120", "b@170"]), json!([]), json!(["b@250"])];
        assert_eq!(joined(&answers), (json!(["a", "a", "a", "b", "b"]), vec![]));
    }

    #[test]
    fn an_item_from_a_second_reading_takes_its_place_in_the_text() {
        let trees = vec![tree(&json!(["a@10", "c@70"]), &(0..100)), tree(&json!(["b@40"]), &(35..50))];
        assert_eq!(join(trees).write(true).content, r#"["a", "b", "c"]"#);
    }

    #[test]
    fn an_item_that_was_cut_or_misread_is_completed() {
        let first = json!([{"who": "A@85", "day": "1@90", "yen": null}, {"who": "B@92", "day": "2@94", "yen": "3@5?"}]);
        let second =
            json!([{"who": "A@85", "day": "1@90", "yen": "7@101"}, {"who": "B@92", "day": "2@94", "yen": "8@105"}]);
        let expected = json!([{"who": "A", "day": "1", "yen": "7"}, {"who": "B", "day": "2", "yen": "8"}]);
        assert_eq!(joined(&[first, second]), (expected, vec!["/1/yen".into()]));
    }

    #[test]
    fn two_items_that_share_a_heading_stay_apart() {
        let item = |yen: &str| json!({"who": "A@85", "day": "1@90", "yen": yen});
        let (value, _) = joined(&[json!([item("5@95")]), json!([item("6@110"), item("5@95")])]);
        assert_eq!(value.as_array().unwrap().iter().map(|it| &it["yen"]).collect::<Vec<_>>(), ["5", "6"]);
    }

    #[test]
    fn so_do_two_whose_other_values_come_from_another_field() {
        let item = |yen: &str| json!([{"who": "A@1000", "day": "1@1005", "yen": yen}]);
        assert_eq!(joined(&[item("5@10"), item("6@110"), item("6@200")]).0.as_array().unwrap().len(), 3);
    }

    #[test]
    fn the_likeliest_single_value_wins_and_tags_come_once() {
        let answers = [
            json!({"title": "draft?", "total": null, "tags": ["x"]}),
            json!({"title": "Report", "total": null, "tags": ["y"]}),
            json!({"title": null, "total": "9@170", "tags": ["x", "z"], "note": "n"}),
        ];
        let expected = json!({"title": "Report", "total": "9", "tags": ["x", "y", "z"], "note": "n"});
        assert_eq!(joined(&answers), (expected, vec!["/title".into()]));
    }
}
