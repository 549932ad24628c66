//! Options and settings are declared once. From a declaration follow a field, its default, a builder's method and a
//! [`Declaration`], from which the command makes a flag, the server and the bindings a member of their JSON, and a batch
//! its stored setting.

use std::fmt::Display;

use serde::Serialize;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::Value;

/// Declares a struct and makes it [`Declared`]. After its other fields and the name of a macro, each entry is
///
/// ```text
/// /// Its documentation.
/// name(BuilderArgument): Type = default => Offer::flag(HEADING, "Its help");
/// ```
///
/// `Type` is read and written by serde. The named macro writes the methods of a builder, given the builder's field that
/// holds the struct. An entry without `(BuilderArgument)` gets none, and `(A as B)` converts to `Type` by way of `B`.
#[macro_export]
macro_rules! declare {
    (
        $(#[$meta:meta])*
        pub struct $declared:ident { $($(#[$own_meta:meta])* $visibility:vis $own:ident: $own_type:ty,)* }
        macro $setters:ident;
        $($(#[$doc:meta])* $name:ident $(($($argument:tt)*))?: $type:ty = $default:expr => $offer:expr;)*
    ) => {
        $(#[$meta])*
        pub struct $declared {
            $($(#[$own_meta])* $visibility $own: $own_type,)*
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for $declared {
            fn default() -> Self {
                Self { $($own: Default::default(),)* $($name: $default,)* }
            }
        }

        impl $crate::options::declaration::Declared for $declared {
            const DECLARATIONS: &[$crate::options::declaration::Declaration<Self>] = &[$(
                $crate::options::declaration::Declaration::<Self>::new::<$type>(
                    stringify!($name),
                    $offer,
                    |all| $crate::options::declaration::to_json(&all.$name),
                    |all, value| serde::Deserialize::deserialize(value).map(|value| all.$name = value),
                )
            ),*];
        }

        macro_rules! $setters {
            ($field:ident) => {
                $($crate::declare!(@setter $field [$(#[$doc])*] $name $(($($argument)*))?);)*
            };
        }
        pub(crate) use $setters;
    };
    (@setter $field:ident [$($doc:tt)*] $name:ident) => {};
    (@setter $field:ident [$($doc:tt)*] $name:ident($argument:ty $(as $through:ty)?)) => {
        $($doc)*
        pub fn $name(mut self, $name: $argument) -> Self {
            $(let $name: $through = $name.into();)?
            self.$field.$name = $name.into();
            self
        }
    };
}
pub use declare;

/// A struct of options or settings, made by [`declare!`].
pub trait Declared: Default + 'static {
    /// Each field whose value is plain data.
    const DECLARATIONS: &[Declaration<Self>];
}

/// One field of a `T`, for code that handles all of them alike.
pub struct Declaration<T> {
    /// The name of the field, and of its member in JSON.
    pub name: &'static str,
    /// Where users can give it.
    pub offer: Offer,
    kind: fn() -> Kind,
    get: fn(&T) -> Value,
    set: fn(&mut T, &Value) -> serde_json::Result<()>,
}

impl<T: Default> Declaration<T> {
    /// Of a field that is a `V`.
    pub const fn new<V: DeserializeOwned>(
        name: &'static str,
        offer: Offer,
        get: fn(&T) -> Value,
        set: fn(&mut T, &Value) -> serde_json::Result<()>,
    ) -> Self {
        Self { name, offer, kind: kind_of::<V>, get, set }
    }

    /// The sort of value that it takes.
    pub fn kind(&self) -> Kind {
        (self.kind)()
    }

    /// Its value in `options`, which is null if it is unset.
    pub fn get(&self, options: &T) -> Value {
        (self.get)(options)
    }

    /// Its value by default.
    pub fn default_value(&self) -> Value {
        self.get(&T::default())
    }

    /// Sets it, or says why `value` does not suit it. The letter case of a word does not matter, and one text
    /// may stand for a list.
    pub fn set(&self, options: &mut T, value: &Value) -> Result<(), String> {
        let (Kind::Word(words) | Kind::Words(words)) = self.kind() else {
            let listed = (self.kind() == Kind::Texts && value.is_string()).then(|| Value::from([value.clone()]));
            return (self.set)(options, listed.as_ref().unwrap_or(value)).map_err(|error| error.to_string());
        };
        let lower = |value: &Value| {
            value.as_str().map_or_else(|| value.clone(), |word| word.trim().to_ascii_lowercase().into())
        };
        let value = match (self.kind(), value) {
            (Kind::Words(_), Value::String(list)) => list.split(',').map(|word| lower(&word.into())).collect(),
            (_, Value::Array(list)) => list.iter().map(lower).collect(),
            _ => lower(value),
        };
        (self.set)(options, &value).map_err(|_| {
            let words: Vec<String> = words.iter().map(|word| format!("{word:?}")).collect();
            format!("it must be {}", words.join(" or "))
        })
    }

    /// Its flag without the dashes, which is also its name in a batch's journal. A switch that is on by default has a
    /// flag that turns it off.
    pub fn flag_name(&self) -> String {
        let prefix = if self.default_value() == true { "no-" } else { "" };
        format!("{prefix}{}", self.offer.flag_name.unwrap_or(self.name).replace('_', "-"))
    }
}

/// Where users can give an option, beside the library.
#[derive(Clone, Copy)]
pub struct Offer {
    /// The heading and the text of its flag in `--help`. Without them no flag is made.
    pub help: Option<(&'static str, &'static str)>,
    /// What `--help` calls the flag's value.
    pub value_name: &'static str,
    /// Whether the flag names a file that holds the value.
    pub from_file: bool,
    /// The environment variable that stands for its flag.
    pub variable: Option<&'static str>,
    /// Whether its flag takes several texts with commas between them.
    pub has_commas: bool,
    /// Whether a request to the server can set it by its name.
    pub server_field: bool,
    /// Whether `serve` takes its flag, as the default for requests.
    pub server_flag: bool,
    /// Whether a batch stores it, and refuses to resume with another value.
    pub stored: bool,
    flag_name: Option<&'static str>,
}

impl Offer {
    /// Everywhere but as a flag.
    pub const NO_FLAG: Self = Self {
        help: None,
        value_name: "VALUE",
        from_file: false,
        variable: None,
        has_commas: false,
        server_field: true,
        server_flag: true,
        stored: true,
        flag_name: None,
    };

    /// Everywhere.
    pub const fn flag(heading: &'static str, help: &'static str) -> Self {
        Self { help: Some((heading, help)), ..Self::NO_FLAG }
    }

    /// See [`Self::value_name`].
    pub const fn value(self, value_name: &'static str) -> Self {
        Self { value_name, ..self }
    }

    /// See [`Self::from_file`].
    pub const fn file(self) -> Self {
        Self { value_name: "FILE", from_file: true, ..self }
    }

    /// See [`Self::variable`].
    pub const fn env(self, variable: &'static str) -> Self {
        Self { variable: Some(variable), ..self }
    }

    /// See [`Self::has_commas`].
    pub const fn commas(self) -> Self {
        Self { value_name: "A,B", has_commas: true, ..self }
    }

    /// For a flag that is not named like its field.
    pub const fn named(self, flag_name: &'static str) -> Self {
        Self { flag_name: Some(flag_name), ..self }
    }

    /// For an option that the server lacks, or that the APIs have under names of their own.
    pub const fn no_server_field(self) -> Self {
        Self { server_field: false, server_flag: false, ..self }
    }

    /// For an option that has no sense as a default for all requests.
    pub const fn no_server_flag(self) -> Self {
        Self { server_flag: false, ..self }
    }

    /// For an option that cannot change an answer.
    pub const fn not_stored(self) -> Self {
        Self { stored: false, ..self }
    }
}

/// The sort of value that an option takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// On or off.
    Switch,
    /// A whole number, 0 or more.
    Count,
    /// Any number.
    Number,
    /// One of these.
    Word(&'static [&'static str]),
    /// A list of these.
    Words(&'static [&'static str]),
    /// A string.
    Text,
    /// A list of strings.
    Texts,
    /// Strings by name.
    Pairs,
    /// Numbers by the id of a token.
    Biases,
}

/// Goes by way of text, since `serde_json::to_value` would turn the `f32` 0.7 into 0.699999988079071.
pub fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_vec(value).and_then(|text| serde_json::from_slice(&text)).unwrap_or_default()
}

/// Finds the kind of `T` from what it asks of a deserializer.
fn kind_of<T: DeserializeOwned>() -> Kind {
    T::deserialize(Probe).err().and_then(|asked| asked.0).unwrap_or(Kind::Text)
}

/// A deserializer that always fails, with what it was asked for.
struct Probe;

#[derive(Debug, thiserror::Error)]
#[error("asked for {0:?}")]
struct Asked(Option<Kind>);

impl de::Error for Asked {
    fn custom<T: Display>(_: T) -> Self {
        Self(None)
    }
}

macro_rules! asks_for {
    ($($method:ident: $kind:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
            Err(Asked(Some(Kind::$kind)))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Probe {
    type Error = Asked;

    asks_for! {
        deserialize_bool: Switch, deserialize_u32: Count, deserialize_u64: Count, deserialize_f32: Number,
        deserialize_f64: Number, deserialize_map: Pairs, deserialize_any: Text
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        let item = visitor.visit_seq(self).err().and_then(|asked| asked.0);
        Err(Asked(Some(if let Some(Kind::Word(words)) = item { Kind::Words(words) } else { Kind::Texts })))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, _: V) -> Result<V::Value, Asked> {
        Err(Asked(Some(Kind::Biases)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Asked> {
        Err(Asked(Some(Kind::Word(words))))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 char str string bytes byte_buf unit unit_struct tuple tuple_struct struct
        identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Probe {
    type Error = Asked;

    fn next_element_seed<T: de::DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Asked> {
        seed.deserialize(Self).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Options;
    use super::*;

    #[test]
    fn each_option_takes_a_value_of_its_kind_and_changes_no_other() {
        for option in Options::DECLARATIONS {
            let values = match option.kind() {
                Kind::Switch => vec![json!(true), json!(false)],
                Kind::Count => vec![json!(7)],
                Kind::Number => vec![json!(0.7)],
                Kind::Word(words) => words.iter().map(|word| json!(word)).collect(),
                Kind::Words(words) => vec![json!(words)],
                Kind::Text if option.name == "time_zone" => vec![json!("Asia/Tokyo")],
                Kind::Text => vec![json!("森\r\n")],
                Kind::Texts => vec![json!(["a", "b"])],
                Kind::Biases => vec![json!({"7": -0.5})],
                Kind::Pairs => vec![json!({"a": "b"})],
            };
            for value in values {
                let mut options = Options::default();
                option.set(&mut options, &value).unwrap();
                for other in Options::DECLARATIONS {
                    let expected = if other.name == option.name { value.clone() } else { other.default_value() };
                    assert_eq!(other.get(&options), expected, "{} after {}", other.name, option.name);
                }
            }
            assert!(option.set(&mut Options::default(), &json!([[]])).is_err(), "{}", option.name);
        }
    }
}
