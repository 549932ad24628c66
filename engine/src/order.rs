//! The orders that a request can choose: of a date's parts, and of an object's keys.

use serde::{Deserialize, Serialize};

/// How the source writes a date in digits, such as `04/05/18`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    #[serde(rename = "dmy")]
    Dmy,
    /// Month, day, year.
    #[serde(rename = "mdy")]
    Mdy,
    /// Year, month, day.
    #[serde(rename = "ymd")]
    Ymd,
}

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
