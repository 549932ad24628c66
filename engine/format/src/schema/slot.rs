//! What a schema says of one place in an answer, whichever branches the answer takes on the way there.

use serde_json::{Value, json};

use super::Schema;
use super::read::Node;
use super::walk::{self, Branches, Walk};

pub(super) const REVIEW: &str = "x-review";

/// A place for a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// Whether it may be null, or is an optional key.
    pub may_lack: bool,
    pub has_default: bool,
    /// Whether the value that was asked about fits in some branch, and whether it does in all.
    pub fits: bool,
    pub always_fits: bool,
    /// Whether it has an `enum` or a `const`.
    pub is_listed: bool,
    /// Whether `x-review` is false, here or further out.
    pub is_unreviewed: bool,
}

impl Schema {
    /// The place at each pointer, with a value to try there.
    fn slots(&self, places: &[(&str, &Value)]) -> Vec<Slot> {
        let slots = self.walk(&Value::Null, |walk, root| {
            places.iter().map(|(pointer, value)| slot(walk, root.clone(), pointer, value)).collect()
        });
        slots.unwrap_or_else(|_| vec![Slot::default(); places.len()])
    }

    /// The place at `pointer`, with a value to try there.
    #[doc(hidden)]
    pub fn slot(&self, pointer: &str, value: &Value) -> Slot {
        self.slots(&[(pointer, value)])[0]
    }

    /// Those of `measures`, which are by pointer, that `x-review` does not exempt.
    #[doc(hidden)]
    pub fn reviewed<'a>(
        &self,
        measures: impl IntoIterator<Item = (&'a String, &'a f32)>,
    ) -> Vec<(&'a String, &'a f32)> {
        let measures: Vec<_> = measures.into_iter().collect();
        let slots =
            self.slots(&measures.iter().map(|(pointer, _)| (pointer.as_str(), &Value::Null)).collect::<Vec<_>>());
        measures.into_iter().zip(slots).filter(|(_, slot)| !slot.is_unreviewed).map(|(measure, _)| measure).collect()
    }

    /// Whether a name, a title or a description speaks of thousands or millions, as a field in such units does.
    pub(crate) fn names_a_scale(&self) -> bool {
        const SCALES: [&str; 9] = ["thousand", "million", "billion", "lakh", "crore", "千", "万", "億", "亿"];
        let text = self.0.document.root.to_string().to_lowercase();
        SCALES.iter().any(|scale| text.contains(scale))
    }
}

fn slot<'a>(walk: &Walk<'a>, mut own: Vec<Node<'a>>, pointer: &str, value: &Value) -> Slot {
    let is_reviewed = |applied: &[Node]| applied.iter().all(|schema| schema.value[REVIEW] != false);
    let (mut is_optional, mut reviewed) = (false, true);
    for key in pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")) {
        let applied = walk.applied(own, &Value::Null, Branches::Any);
        reviewed &= is_reviewed(&applied);
        own = walk::member(&applied, &key);
        is_optional = !own.is_empty() && !walk::requires(&applied, &key);
        if let Some(index) = key.parse().ok().filter(|_| own.is_empty()) {
            own = walk::item(&applied, index);
        }
    }
    let fits = |value: &Value| own.is_empty() || own.iter().any(|schema| (walk.fits)(&schema.pointer, value));
    let applied = walk.applied(own.clone(), &Value::Null, Branches::Any);
    Slot {
        may_lack: is_optional || fits(&json!(null)),
        has_default: walk.default_of(&own).is_some(),
        fits: fits(value),
        always_fits: own.iter().all(|schema| (walk.fits)(&schema.pointer, value)),
        is_listed: walk::lists_values(&applied),
        is_unreviewed: !(reviewed && is_reviewed(&applied)),
    }
}
