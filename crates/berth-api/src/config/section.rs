//! Declares the sections of the Configuration with their defaults, and reads their odd scalars.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::error_list::NEGATIVE;
use crate::{GoDuration, SmolStr};

/// Declares a struct with public fields, whose keys are in camel case.
///
/// - `= value` is what a missing or `null` key gives, instead of the type's default.
/// - `=> "function"` reads the key. It returns `None` for the default.
/// - `=> (attribute)` is any other serde attribute.
macro_rules! section {
    ($(
        $(#[doc = $doc:literal])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $field_doc:literal])*
            $field:ident: $type:ty $(= $default:expr)? $(=> $($reader:literal)? $(($attribute:meta))?)?,
        )*}
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {
            $($(#[doc = $field_doc])* $visibility $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::record::first!($($default,)? Default::default()),)* }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                #[serde(rename_all = "camelCase", expecting = "an object")]
                struct Given {$(
                    $($(#[serde(default, deserialize_with = $reader)])? $(#[serde($attribute)])?)?
                    $field: Option<$type>,
                )*}
                let (given, default) = (Given::deserialize(deserializer)?, Self::default());
                Ok(Self { $($field: given.$field.unwrap_or(default.$field),)* })
            }
        }
    )*};
}

pub(super) use section;

/// A Go duration that is not negative.
pub(super) fn duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    match Option::<GoDuration>::deserialize(input)? {
        Some(duration) if duration.is_negative() => {
            Err(Error::custom(format_args!("\"{duration}\": {NEGATIVE}")))
        }
        given => Ok(given.map(|duration| duration.as_std().into())),
    }
}

/// Like [`duration`], where zero stands for the default.
pub(super) fn positive_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    Ok(duration(input)?.filter(|duration: &Duration| !duration.is_zero()))
}

/// A count of nanoseconds, where zero stands for the default.
pub(super) fn nanoseconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    Ok(Option::deserialize(input)?.filter(|nanos| *nanos > 0).map(Duration::from_nanos))
}

/// A string, where an empty one stands for the default.
pub(super) fn non_empty<'de, D: Deserializer<'de>, T: From<SmolStr>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<SmolStr>::deserialize(input)?.filter(|text| !text.is_empty()).map(T::from))
}

/// A list, where an empty one stands for the default.
pub(super) fn non_empty_list<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<SmolStr>>, D::Error> {
    Ok(Option::<Vec<_>>::deserialize(input)?.filter(|items| !items.is_empty()))
}
