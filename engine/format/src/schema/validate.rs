//! What a schema says of a finished answer.

use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::walk::Walk;
use super::{Inner, Schema, document, fields, place, read};
use crate::constraint::{FormatError, on_stack};

impl Schema {
    /// Checks a value against the whole schema. The error gives the first fault and its JSON pointer.
    pub fn validate(&self, value: &Value) -> Result<(), String> {
        let check = || {
            self.0
                .validator
                .validate(value)
                .map_err(|error| FormatError::grammar(format!("at {}: {error}", place(error.instance_path().as_str()))))
        };
        on_stack(self.stack_bytes(value), check).flatten().map_err(|error| error.to_string())
    }

    /// How many faults it finds in `value`.
    #[doc(hidden)]
    pub fn count_faults(&self, value: &Value) -> usize {
        on_stack(self.stack_bytes(value), || self.0.validator.iter_errors(value).count()).unwrap_or(usize::MAX)
    }

    /// The JSON pointers of the declared fields that `value` leaves out.
    pub fn omitted(&self, value: &Value) -> Vec<String> {
        self.walk(value, |walk, root| {
            let mut omitted = Vec::new();
            fields::find_omitted(walk, root, value, "", &mut omitted);
            omitted
        })
        .unwrap_or_default()
    }

    /// The pointers of the lists in `value` that have equal items, although they may not.
    #[doc(hidden)]
    pub fn lists_with_repeats(&self, value: &Value) -> Vec<String> {
        let find = || {
            let errors = self.0.validator.iter_errors(value);
            let repeats = errors.filter(|error| matches!(error.kind(), ValidationErrorKind::UniqueItems));
            repeats.map(|error| error.instance_path().to_string()).collect()
        };
        on_stack(self.stack_bytes(value), find).unwrap_or_default()
    }

    /// Enough stack to pass through every subschema at each level of `value`.
    pub(super) fn stack_bytes(&self, value: &Value) -> usize {
        const BASE_BYTES: usize = 4 << 20;
        const SUBSCHEMA_BYTES: usize = 32 << 10;
        let subschemas = document::nested(&self.0.document.root).filter(|(value, _)| value.is_object()).count();
        let levels = 1 + document::nested(value).map(|(_, depth)| depth).max().unwrap_or(0);
        BASE_BYTES.saturating_add(SUBSCHEMA_BYTES.saturating_mul(subschemas).saturating_mul(levels))
    }

    /// Runs `visit` with the schemas that apply to a whole answer.
    pub(super) fn walk<T: Send>(
        &self,
        answer: &Value,
        visit: impl for<'a> FnOnce(&Walk<'a>, Vec<read::Node<'a>>) -> T + Send,
    ) -> Result<T, FormatError> {
        let Inner { document, targets, branches, .. } = &*self.0;
        on_stack(self.stack_bytes(answer), || {
            let fits = |pointer: &str, value: &Value| {
                let branches = branches.get_or_init(|| document.options().build_map(&document.root).ok());
                branches.as_ref().and_then(|it| it.get(&format!("#{pointer}"))).is_some_and(|it| it.is_valid(value))
            };
            visit(&Walk { document, targets, fits: &fits }, Vec::from_iter(read::Node::at(document, "")))
        })
    }
}

/// Whether two values are equal as a schema's `const` has it: 1.0 is 1, and keys come in any order.
pub fn is_same_value(a: &Value, b: &Value) -> bool {
    a == b || jsonschema::is_valid(&serde_json::json!({ "const": a }), b)
}
