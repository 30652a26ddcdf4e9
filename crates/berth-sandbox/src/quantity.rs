//! Resource quantities, exact to a billionth.

use serde_json::Value;

const NANO: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

pub(crate) struct Quantity {
    pub nanos: i128,
    notation: Notation,
}

impl Quantity {
    pub(crate) fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text.trim()),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// Zero for anything that is not a quantity.
    pub(crate) fn nanos_of(value: &Value) -> i128 {
        Self::from_json(value).map_or(0, |quantity| quantity.nanos)
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 9 - i32::try_from(fraction.len()).ok()?;
        let notation = if let Some((_, step)) = DECIMAL.iter().zip(-3..).find(|(name, _)| **name == suffix) {
            exponent += 3 * step;
            Notation::Decimal
        } else if let Some((_, step)) = BINARY.iter().zip(0..).find(|(name, _)| **name == suffix) {
            digits = digits.checked_mul(1024_u128.pow(step))?;
            Notation::Binary
        } else {
            exponent = exponent.checked_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?;
            Notation::Exponent
        };
        let scale = 10_u128.checked_pow(exponent.unsigned_abs());
        let nanos = if exponent < 0 {
            digits.div_ceil(scale.unwrap_or(u128::MAX))
        } else {
            digits.checked_mul(scale?)?
        };
        let nanos = i128::try_from(nanos).ok()?;
        Some(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }

    /// The spelling that Kubernetes stores: no fraction, and the largest suffix that allows.
    pub(crate) fn canonical(&self) -> String {
        let reduce = |mut amount: i128, base: i128, most: usize| {
            let mut steps = 0;
            while steps < most && amount % base == 0 {
                amount /= base;
                steps += 1;
            }
            (amount, steps)
        };
        if self.nanos == 0 {
            return "0".into();
        }
        if self.notation == Notation::Binary && self.nanos % NANO == 0 && self.nanos.abs() >= 1024 * NANO {
            let (amount, steps) = reduce(self.nanos / NANO, 1024, BINARY.len() - 1);
            return format!("{amount}{}", BINARY[steps]);
        }
        let (amount, steps) = reduce(self.nanos, 1000, DECIMAL.len() - 1);
        match (self.notation, steps) {
            (Notation::Exponent, 0..=2) => format!("{amount}e-{}", 9 - 3 * steps),
            (Notation::Exponent, 4..) => format!("{amount}e{}", 3 * steps - 9),
            _ => format!("{amount}{}", DECIMAL[steps]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_their_canonical_form() {
        let cases = [
            ("1000m", "1"),
            ("0.5", "500m"),
            ("1.5Gi", "1536Mi"),
            ("2000", "2k"),
            ("12e6", "12e6"),
            ("-0.1n", "-1n"),
        ];
        for (text, canonical) in cases {
            assert_eq!(Quantity::parse(text).unwrap().canonical(), canonical);
        }
        for text in ["", "1.2.3", "1KB", "1e999", "--1"] {
            assert!(Quantity::parse(text).is_none(), "{text}");
        }
    }
}
