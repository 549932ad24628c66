//! The latest responses and their items, for `previous_response_id` and `item_reference`. They are only in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use serde_json::Value;

/// A response, as JSON text, which takes far less memory than its tree.
struct Stored {
    response: String,
    /// Its whole input, with that of the responses before it, and then its output.
    items: String,
    /// The items of its output, each with its id.
    outputs: Vec<(String, String)>,
}

impl Stored {
    fn bytes(&self) -> usize {
        /// About what the maps take for an id.
        const ENTRY: usize = 200;
        self.response.len()
            + self.items.len()
            + ENTRY
            + self.outputs.iter().map(|(_, item)| ENTRY + item.len()).sum::<usize>()
    }
}

pub struct Store {
    max_bytes: usize,
    inner: Mutex<Inner>,
}

struct Inner {
    responses: LruCache<String, Arc<Stored>>,
    /// The id of each item's response.
    owners: HashMap<String, String>,
    bytes: usize,
}

impl Inner {
    fn forget(&mut self, stored: &Stored) {
        self.bytes -= stored.bytes();
        stored.outputs.iter().for_each(|(id, _)| drop(self.owners.remove(id)));
    }
}

impl Store {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            inner: Mutex::new(Inner { responses: LruCache::unbounded(), owners: HashMap::new(), bytes: 0 }),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes room by forgetting what was used longest ago. Says whether the response fits at all.
    pub fn add(&self, response: &Value, mut items: Vec<Value>) -> bool {
        let id_of = |it: &Value| it["id"].as_str().unwrap_or_default().to_owned();
        let output = response["output"].as_array().map_or(&[][..], Vec::as_slice);
        items.extend_from_slice(output);
        let stored = Stored {
            response: response.to_string(),
            items: Value::from(items).to_string(),
            outputs: output.iter().map(|item| (id_of(item), item.to_string())).collect(),
        };
        if stored.bytes() > self.max_bytes {
            return false;
        }
        let mut inner = self.lock();
        inner.bytes += stored.bytes();
        inner.owners.extend(stored.outputs.iter().map(|(item, _)| (item.clone(), id_of(response))));
        inner.responses.put(id_of(response), stored.into());
        while inner.bytes > self.max_bytes
            && let Some((_, oldest)) = inner.responses.pop_lru()
        {
            inner.forget(&oldest);
        }
        true
    }

    pub fn response(&self, id: &str) -> Option<Value> {
        let stored = self.lock().responses.get(id)?.clone();
        serde_json::from_str(&stored.response).ok()
    }

    /// The conversation up to the end of a response.
    pub fn items(&self, id: &str) -> Option<Vec<Value>> {
        let stored = self.lock().responses.get(id)?.clone();
        serde_json::from_str(&stored.items).ok()
    }

    pub fn item(&self, id: &str) -> Option<Value> {
        let owner = self.lock().owners.get(id)?.clone();
        let stored = self.lock().responses.get(&owner)?.clone();
        serde_json::from_str(&stored.outputs.iter().find(|(own, _)| own == id)?.1).ok()
    }

    pub fn remove(&self, id: &str) -> bool {
        let mut inner = self.lock();
        inner.responses.pop(id).map(|stored| inner.forget(&stored)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_least_recently_used_goes_with_its_items() {
        let store = super::Store::new(3500);
        let add = |n: usize, size| {
            store.add(
                &json!({"id": format!("r{n}"), "output": [{"id": format!("i{n}")}]}),
                vec!["?".repeat(size).into()],
            )
        };
        assert!(add(1, 1000) && add(2, 1000) && store.item("i1").is_some() && add(3, 1000) && !add(4, 4000));
        assert_eq!([1, 2, 3, 4].map(|n| store.item(&format!("i{n}")).is_some()), [true, false, true, false]);
        assert!(store.remove("r1") && store.remove("r3") && !store.remove("r2"));
        assert!(matches!(&*store.lock(), super::Inner { bytes: 0, owners, .. } if owners.is_empty()));
    }
}
