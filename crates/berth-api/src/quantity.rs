//! Kubernetes resource quantities, held exactly.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
const MAX_TEXT_BYTES: usize = 1024;
/// More decimal digits than an `i128` has.
const WIDEST_DIGITS: usize = 40;
/// The suffixes from 10^-9 upwards, in steps of 10^3.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The suffixes from 1024^0 upwards.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const PATTERN: &str =
    r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$";

/// An amount such as `500m` or `16Gi`, exact to 10^-9 and saturating at about ±1.7 × 10^29.
///
/// Quantities compare and hash by value. The notation is kept only for printing.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(8))]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity, such as 2, 500m, 16Gi or 1e6")]
    Malformed(String),
    #[error("a quantity may not be longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
}

impl Quantity {
    pub const ZERO: Self = Self::from_nanos(0);
    pub const ONE: Self = Self::from_units(1);

    pub const fn from_nanos(nanos: i128) -> Self {
        // A symmetric range, so that every value can be printed and read back.
        Self { nanos: if nanos == i128::MIN { -i128::MAX } else { nanos }, notation: Notation::Decimal }
    }

    pub const fn from_milli(milli: i128) -> Self {
        Self::from_nanos(milli.saturating_mul(NANOS_PER_MILLI))
    }

    pub const fn from_units(units: i128) -> Self {
        Self::from_nanos(units.saturating_mul(NANOS_PER_UNIT))
    }

    /// Prints with `Ki`, `Mi` and so on, where that is exact.
    pub const fn from_units_binary(units: i128) -> Self {
        Self::from_units(units).written_in(Notation::Binary)
    }

    const fn written_in(self, notation: Notation) -> Self {
        Self { nanos: self.nanos, notation }
    }

    pub const fn nanos(self) -> i128 {
        self.nanos
    }

    /// Thousandths, rounded away from zero as Kubernetes does.
    pub const fn milli_ceil(self) -> i128 {
        divide_away_from_zero(self.nanos, NANOS_PER_MILLI)
    }

    /// Whole units, rounded away from zero as Kubernetes does.
    pub const fn units_ceil(self) -> i128 {
        divide_away_from_zero(self.nanos, NANOS_PER_UNIT)
    }

    pub fn to_f64(self) -> f64 {
        (self.nanos / NANOS_PER_UNIT) as f64 + (self.nanos % NANOS_PER_UNIT) as f64 / 1e9
    }

    pub const fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub const fn is_negative(self) -> bool {
        self.nanos < 0
    }

    /// The sum, in the notation of the first operand that is not zero.
    #[must_use]
    pub const fn saturating_add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self::from_nanos(self.nanos.saturating_add(other.nanos)).written_in(notation)
    }

    /// The product, rounded away from zero to 10^-9, in the notation of `self`.
    #[must_use]
    pub const fn saturating_mul(self, other: Self) -> Self {
        // Split at the decimal point, so that no term overflows unless the product does.
        let (units, fraction) = (self.nanos / NANOS_PER_UNIT, self.nanos % NANOS_PER_UNIT);
        let (other_units, other_fraction) = (other.nanos / NANOS_PER_UNIT, other.nanos % NANOS_PER_UNIT);
        let nanos = units
            .saturating_mul(other.nanos)
            .saturating_add(fraction * other_units)
            .saturating_add(divide_away_from_zero(fraction * other_fraction, NANOS_PER_UNIT));
        Self::from_nanos(nanos).written_in(self.notation)
    }
}

const fn divide_away_from_zero(value: i128, divisor: i128) -> i128 {
    value / divisor + (value % divisor).signum()
}

/// What a suffix means: a multiplier of `factor` × 10^`exponent`.
struct Scale {
    notation: Notation,
    factor: i128,
    exponent: i64,
}

impl Scale {
    fn of(suffix: &str) -> Option<Self> {
        if let Some((exponent, _)) = (-9..).step_by(3).zip(DECIMAL_SUFFIXES).find(|(_, it)| *it == suffix) {
            return Some(Self { notation: Notation::Decimal, factor: 1, exponent });
        }
        if let Some(power) = BINARY_SUFFIXES.iter().position(|it| *it == suffix) {
            return Some(Self { notation: Notation::Binary, factor: 1 << (10 * power), exponent: 0 });
        }
        let exponent = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self { notation: Notation::Exponent, factor: 1, exponent })
    }

    /// `whole.fraction` at this scale in nanos, rounded up. The work is linear in the digits.
    fn nanos(&self, whole: &str, fraction: &str) -> i128 {
        let digits = || whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
        let count = whole.len() + fraction.len();
        let shift = self.exponent.saturating_add(9);
        let distance = usize::try_from(shift.unsigned_abs()).unwrap_or(usize::MAX).min(count + WIDEST_DIGITS);
        let (kept, leading_zeros) = if shift >= 0 {
            (whole.len() + distance, 0)
        } else {
            (whole.len().saturating_sub(distance), distance.saturating_sub(whole.len()))
        };
        let above = digits()
            .chain(std::iter::repeat(0))
            .take(kept)
            .fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(digit));
        // Long multiplication of the digits below one nano, from the right.
        let below =
            digits().rev().take(count.saturating_sub(kept)).chain(std::iter::repeat_n(0, leading_zeros));
        let (carry, inexact) = below.fold((0, false), |(carry, inexact), digit| {
            let product = digit * self.factor + carry;
            (product / 10, inexact || product % 10 != 0)
        });
        above.saturating_mul(self.factor).saturating_add(carry + i128::from(inexact))
    }
}

pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(QuantityError::TooLong);
        }
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let scale = Scale::of(suffix)
            .filter(|_| !text.is_empty())
            .ok_or_else(|| QuantityError::Malformed(text.to_owned()))?;
        let mut nanos = scale.nanos(whole, fraction);
        if scale.notation == Notation::Binary {
            // Kubernetes caps binary quantities, and only those, at the largest int64.
            nanos = nanos.min(i128::from(i64::MAX) * NANOS_PER_UNIT);
        }
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation: scale.notation })
    }
}

/// Divides by `base` while that is exact, at most `limit` times. Returns what is left and how often.
fn remove_factors(mut value: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut times = 0;
    while times < limit && value % base == 0 {
        value /= base;
        times += 1;
    }
    (value, times)
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nanos, units) = (self.nanos, self.nanos / NANOS_PER_UNIT);
        let fits_binary = nanos % NANOS_PER_UNIT == 0 && (1024..=i128::from(i64::MAX)).contains(&units.abs());
        match self.notation {
            _ if nanos == 0 => formatter.write_str("0"),
            Notation::Binary if fits_binary => {
                let (mantissa, power) = remove_factors(units, 1024, BINARY_SUFFIXES.len() - 1);
                write!(formatter, "{mantissa}{}", BINARY_SUFFIXES[power])
            }
            Notation::Exponent => match remove_factors(nanos, 1000, WIDEST_DIGITS) {
                (mantissa, 3) => write!(formatter, "{mantissa}"),
                (mantissa, steps @ ..3) => write!(formatter, "{mantissa}e-{}", 9 - 3 * steps),
                (mantissa, steps) => write!(formatter, "{mantissa}e{}", 3 * steps - 9),
            },
            Notation::Binary | Notation::Decimal => {
                let (mantissa, steps) = remove_factors(nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(formatter, "{mantissa}{}", DECIMAL_SUFFIXES[steps])
            }
        }
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos() == other.nanos()
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos().cmp(&other.nanos())
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos().hash(state);
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a quantity, as a string or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(units.into()))
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(units.into()))
    }

    fn visit_f64<E: de::Error>(self, units: f64) -> Result<Quantity, E> {
        // The shortest decimal that reads back as this float is what the author wrote.
        self.visit_str(&units.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Quantity, E> {
        Ok(Quantity::ZERO)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": PATTERN,
            "x-kubernetes-int-or-string": true,
        })
    }
}
