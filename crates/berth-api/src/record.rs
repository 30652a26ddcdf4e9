//! Declares API types once, for reading, writing and their CRD schema.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserializer, Error, Visitor};
use serde_json::Value;

use crate::field::FieldError;
use crate::{Map, Quantity, SmolStr, Time};

/// Declares a struct with public fields, named in camel case on the wire.
///
/// - `field: Type` is required by the schema and always written.
/// - `field?: Type` is optional, and not written when empty.
/// - `= value` is the default, both of the schema and of a missing or `null` field.
/// - `=> [rules]` are the schema's limits; see [`Rule`](crate::schema::Rule).
macro_rules! record {
    ($(
        $(#[doc = $doc:literal])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $field_doc:literal])*
            // `$optional` never matches: a repetition needs a variable to be expanded by.
            $field:ident $(as $json:literal)? $(? $(@ $optional:tt)?)? : $type:ty
                $(= $default:expr)? $(=> [$($rule:expr),*])?,
        )*}
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $name {$(
            $(#[doc = $field_doc])*
            $(#[serde(rename = $json)])?
            $($($optional)? #[serde(skip_serializing_if = "crate::record::Omit::is_omitted")])?
            $visibility $field: $type,
        )*}

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::record::first!($($default,)? Default::default()),)* }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                #[serde(rename_all = "camelCase", expecting = "an object")]
                struct Given {
                    $($(#[serde(rename = $json)])? $field: Option<$type>,)*
                }
                let given = Given::deserialize(deserializer)?;
                Ok(Self { $($field: given.$field$(.or_else(|| Some($default)))?.unwrap_or_default(),)* })
            }
        }

        impl $crate::record::Omit for $name {}

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $crate::schema::object(concat!($($doc),*), vec![$($crate::schema::Property {
                    name: $crate::record::first!($($json,)? stringify!($field)),
                    description: concat!($($field_doc),*),
                    required: $crate::record::first!($($($optional)? false,)? true),
                    default: $crate::record::first!($(Some(serde_json::json!($default)),)? None),
                    rules: &[$($($rule),*)?],
                    schema: generator.subschema_for::<$type>(),
                }),*])
            }
        }
    )*};
}

/// Declares a closed set of strings. The first is the default, which an empty string also reads as.
macro_rules! choice {
    ($(
        $(#[doc = $doc:literal])*
        pub enum $name:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident $(= $json:literal)?,)+
        }
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)+
        }

        impl $crate::record::Choice for $name {
            const VALUES: &[Self] = &[$(Self::$variant),+];
            const NAMES: &[&str] = &[$($crate::record::first!($($json,)? stringify!($variant))),+];
        }

        impl $name {
            /// The string on the wire.
            pub fn as_str(self) -> &'static str {
                <Self as $crate::record::Choice>::NAMES[self as usize]
            }
        }

        impl Default for $name {
            fn default() -> Self {
                <Self as $crate::record::Choice>::VALUES[0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::record::read_choice(deserializer)
            }
        }

        impl $crate::record::Omit for $name {}

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": <Self as $crate::record::Choice>::NAMES})
            }
        }
    )*};
}

macro_rules! first {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

pub(crate) use {choice, first, record};

/// Says when an optional field is left out of the JSON.
pub(crate) trait Omit {
    fn is_omitted(&self) -> bool {
        false
    }
}

impl Omit for bool {}
impl Omit for i32 {}
impl Omit for Quantity {}
impl Omit for Time {}
impl Omit for Value {}

impl Omit for i64 {
    fn is_omitted(&self) -> bool {
        *self == 0
    }
}

impl Omit for SmolStr {
    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Omit for Option<T> {
    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

impl<T> Omit for Vec<T> {
    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Omit for Map<T> {
    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

pub(crate) trait Choice: Copy + Default + 'static {
    const VALUES: &[Self];
    const NAMES: &[&str];

    fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(|index| Self::VALUES[index])
    }
}

const ONE_OF: &str = "one of";

/// Returns whether an object does not decode because a string is none of its field's choices.
pub(crate) fn is_unknown_choice(error: &FieldError) -> bool {
    let expected = error.cause.rsplit_once("\", expected ").map(|(_, expected)| expected);
    error.cause.starts_with("invalid value: string") && expected.is_some_and(|it| it.starts_with(ONE_OF))
}

pub(crate) fn read_choice<'de, D: Deserializer<'de>, T: Choice>(deserializer: D) -> Result<T, D::Error> {
    struct ChoiceVisitor<T>(PhantomData<T>);

    impl<T: Choice> Visitor<'_> for ChoiceVisitor<T> {
        type Value = T;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(formatter, "{ONE_OF} {}", T::NAMES.join(", "))
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
            T::named(text)
                .or_else(|| text.is_empty().then(T::default))
                .ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(text), &self))
        }
    }

    deserializer.deserialize_str(ChoiceVisitor(PhantomData))
}
