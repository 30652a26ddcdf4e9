//! Feature gates, as a value that is handed to whatever needs it.

mod table;

use std::fmt;

pub use table::Gate;
use table::{LIBRARY_GATES, ROWS, Row, Stage};

use crate::{Map, SmolStr};

/// Which gates are on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gates {
    /// A bit for each gate that differs from its default.
    flipped: u128,
}

const _: () = assert!(ROWS.len() <= u128::BITS as usize);

/// A setting of gates that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GateError {
    #[error("{0:?} is not of the form Name=true or Name=false")]
    Malformed(SmolStr),
    #[error("unrecognized feature gate {0:?}")]
    Unknown(SmolStr),
    #[error("feature gate {0} is locked to {default}", default = .0.row().default)]
    Locked(Gate),
    /// Pairs of a gate that is on and a gate it needs that is off.
    #[error("{}", describe_needs(.0))]
    UnmetNeeds(Vec<(Gate, Gate)>),
}

fn describe_needs(needs: &[(Gate, Gate)]) -> String {
    let sentences: Vec<_> =
        needs.iter().map(|(gate, need)| format!("{gate} requires {need} to be enabled")).collect();
    sentences.join("; ")
}

impl Gate {
    /// The gate with this exact name.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|gate| gate.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        self.row().name
    }

    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    fn bit(self) -> u128 {
        1 << self as u32
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl Gates {
    pub fn enabled(self, gate: Gate) -> bool {
        gate.row().default != (self.flipped & gate.bit() != 0)
    }

    /// Sets one gate, without regard to locks or needs.
    #[must_use]
    pub fn with(self, gate: Gate, enabled: bool) -> Self {
        if self.enabled(gate) == enabled { self } else { Self { flipped: self.flipped ^ gate.bit() } }
    }

    /// The gates that differ from their defaults, with their values.
    pub fn changed(self) -> impl Iterator<Item = (Gate, bool)> {
        let flipped = Gate::ALL.iter().filter(move |gate| self.flipped & gate.bit() != 0);
        flipped.map(move |&gate| (gate, self.enabled(gate)))
    }

    /// Reads the value of `--feature-gates`, such as `A=true,B=false`. The last mention wins.
    pub fn from_flag(flag: &str) -> Result<Self, GateError> {
        let entries = flag.split(',').filter(|entry| !entry.trim().is_empty());
        let values = entries.map(|entry| read_entry(entry).ok_or_else(|| GateError::Malformed(entry.into())));
        Self::from_map(&values.collect::<Result<_, _>>()?)
    }

    /// Reads a Configuration's `featureGates`. A gate's own entry beats `AllAlpha` and `AllBeta`.
    pub(crate) fn from_map(values: &Map<bool>) -> Result<Self, GateError> {
        if let Some(unknown) = values.keys().find(|name| !is_known(name)) {
            return Err(GateError::Unknown(unknown.clone()));
        }
        let mut gates = Self::default();
        for &gate in Gate::ALL {
            let row = gate.row();
            let of_stage = match row.stage {
                Stage::Alpha => values.get("AllAlpha"),
                Stage::Beta => values.get("AllBeta"),
                Stage::Deprecated | Stage::Locked => None,
            };
            let enabled = *values.get(row.name).or(of_stage).unwrap_or(&row.default);
            if row.stage == Stage::Locked && enabled != row.default {
                return Err(GateError::Locked(gate));
            }
            gates = gates.with(gate, enabled);
        }
        let unmet: Vec<_> = Gate::ALL
            .iter()
            .flat_map(|&gate| gate.row().needs.iter().map(move |&need| (gate, need)))
            .filter(|&(gate, need)| gates.enabled(gate) && !gates.enabled(need))
            .collect();
        if unmet.is_empty() { Ok(gates) } else { Err(GateError::UnmetNeeds(unmet)) }
    }
}

impl fmt::Debug for Gates {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.changed()).finish()
    }
}

fn is_known(name: &str) -> bool {
    matches!(name, "AllAlpha" | "AllBeta")
        || Gate::parse(name).is_some()
        || LIBRARY_GATES.split(' ').any(|known| known == name)
}

fn read_entry(entry: &str) -> Option<(SmolStr, bool)> {
    let (name, value) = entry.split_once('=')?;
    let enabled = match value.trim() {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => true,
        "false" | "False" | "FALSE" | "f" | "F" | "0" => false,
        _ => return None,
    };
    Some((name.trim().into(), enabled))
}
