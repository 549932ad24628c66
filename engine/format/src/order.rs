//! The order of an object's keys, which a request can choose.

use serde::{Deserialize, Serialize};

/// The order in which the model may write the keys of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum KeyOrder {
    /// The order in which the schema declares them.
    #[serde(rename = "schema")]
    Schema,
    /// Any order.
    #[serde(rename = "any")]
    Any,
}
