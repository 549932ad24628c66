//! Settings as JSON.

use serde_json::Value;

use super::{members, set_declared};
use crate::error::Result;
use crate::model::EngineBuilder;
use crate::options::declaration::Declared;

/// Applies a JSON object whose members are named like the fields. A null is passed over.
pub fn apply_settings(settings: &mut impl Declared, object: &Value) -> Result<()> {
    members(object, "the settings")?.try_for_each(|(name, value)| set_declared(settings, name, value, "setting", &[]))
}

impl EngineBuilder {
    /// Applies a JSON object whose members are named like its methods, such as `device`. A null is passed over.
    pub fn json(mut self, settings: &Value) -> Result<Self> {
        apply_settings(&mut self.settings, settings).map(|()| self)
    }
}
