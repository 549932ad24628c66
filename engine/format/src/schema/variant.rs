//! The masks of one schema. They differ in the keys that they allow, and in the order of those.

use std::sync::{Arc, PoisonError};

use super::compile::{self, Compilation, Purpose};
use super::prompt::{self, Optional};
use super::{Inner, Schema, digest};
use crate::constraint::{FormatError, on_deep_stack};
use crate::order::KeyOrder;

/// What a mask lets the model do with keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Of every object.
    pub key_order: KeyOrder,
    /// Whether it may write keys that an object neither declares nor invites.
    pub extra_keys: bool,
    /// Whether it must write each optional key, with null for one that it has no value for. A closing brace is likely
    /// for reasons that have nothing to do with the next field.
    pub asks: bool,
}

impl Variant {
    /// Every answer that the schema allows, with its keys in the schema's order.
    pub const WHOLE: Self = Self { key_order: KeyOrder::Schema, extra_keys: true, asks: false };
}

impl Schema {
    /// This schema, which must be as it was compiled, with another mask.
    #[doc(hidden)]
    pub fn variant(&self, variant: Variant) -> Result<Self, FormatError> {
        let known = || self.0.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if variant == self.0.variant {
            return Ok(self.clone());
        }
        if let Some(schema) = known().get(&variant) {
            return Ok(schema.clone());
        }
        let schema = on_deep_stack(|| self.derive(variant))??;
        Ok(known().entry(variant).or_insert(schema).clone())
    }

    /// No keyword loses its enforcement for the sake of the keys, so `strict` still holds.
    fn derive(&self, wanted: Variant) -> Result<Self, FormatError> {
        let Inner { document, targets, validator, options, .. } = &*self.0;
        let compile = |variant| compile::compile(document, targets, *options, variant, Purpose::Json);
        let is_as_strict = |it: &Compilation| it.unenforced.iter().all(|keyword| self.unenforced().contains(keyword));
        let mut tries = vec![wanted, Variant { key_order: KeyOrder::Schema, ..wanted }];
        tries.dedup();
        let strict = tries.into_iter().find_map(|it| Some((it, compile(it).ok().filter(is_as_strict)?)));
        let (variant, mut compiled) =
            strict.map_or_else(|| compile(Variant::WHOLE).map(|it| (Variant::WHOLE, it)), Ok)?;
        if variant.key_order != wanted.key_order {
            let warning = "keys keep the schema's order: in any order, the mask could enforce less of this schema";
            compiled.order_warnings = vec![warning.into()];
        }
        if (variant.extra_keys, variant.asks) != (wanted.extra_keys, wanted.asks) {
            let warning =
                "the model may add keys and skip optional ones: the mask could not otherwise enforce this schema";
            compiled.warnings.push(warning.into());
        }
        let Compilation { program, unenforced, warnings, order_warnings, grounds } = compiled;
        Ok(Self(Arc::new(Inner {
            document: document.clone(),
            targets: targets.clone(),
            validator: validator.clone(),
            branches: self.0.branches.clone(),
            options: *options,
            variant,
            variants: Default::default(),
            program: Arc::new(program),
            grounds,
            templates: Default::default(),
            parameters: Default::default(),
            unenforced,
            warnings: [&warnings[..], &order_warnings].concat(),
            order_warnings,
            prompt: prompt::write(document, targets, Optional::new(*options, variant)),
            digest: digest(&format!("{wanted:?} {}", self.digest())),
        })))
    }

    /// The warnings about objects that cannot have their keys in any order.
    #[doc(hidden)]
    pub fn order_warnings(&self) -> &[String] {
        &self.0.order_warnings
    }

    #[cfg(test)]
    pub(crate) fn in_key_order(&self, key_order: KeyOrder) -> Result<Self, FormatError> {
        self.variant(Variant { key_order, ..Variant::WHOLE })
    }
}
