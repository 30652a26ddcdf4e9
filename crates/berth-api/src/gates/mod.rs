//! Feature gates, as a value that is handed to whatever needs it.

mod table;

use std::fmt;

pub use table::Gate;
use table::{LIBRARY_GATES, ROWS, Row, Stage};

use crate::{KueueVersion, Map, SmolStr};

/// Which gates are on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gates {
    version: KueueVersion,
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
    #[error("feature gate {0} is locked to {1}")]
    Locked(Gate, bool),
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

    fn default_and_stage(self, version: KueueVersion) -> (bool, Stage) {
        self.row().by_version[version as usize]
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
    /// The defaults of that version.
    pub fn of(version: KueueVersion) -> Self {
        Self { version, flipped: 0 }
    }

    pub fn version(self) -> KueueVersion {
        self.version
    }

    pub fn enabled(self, gate: Gate) -> bool {
        gate.default_and_stage(self.version).0 != (self.flipped & gate.bit() != 0)
    }

    /// Sets one gate, without regard to locks or needs.
    #[must_use]
    pub fn with(self, gate: Gate, enabled: bool) -> Self {
        if self.enabled(gate) == enabled { self } else { Self { flipped: self.flipped ^ gate.bit(), ..self } }
    }

    /// The gates that differ from their defaults, with their values.
    pub fn changed(self) -> impl Iterator<Item = (Gate, bool)> {
        let flipped = Gate::ALL.iter().filter(move |gate| self.flipped & gate.bit() != 0);
        flipped.map(move |&gate| (gate, self.enabled(gate)))
    }

    /// Reads the value of `--feature-gates`, such as `A=true,B=false`. The last mention wins.
    pub fn from_flag(version: KueueVersion, flag: &str) -> Result<Self, GateError> {
        let entries = flag.split(',').filter(|entry| !entry.trim().is_empty());
        let values = entries.map(|entry| read_entry(entry).ok_or_else(|| GateError::Malformed(entry.into())));
        Self::from_map(version, &values.collect::<Result<_, _>>()?)
    }

    /// Reads a Configuration's `featureGates`. A gate's own entry beats `AllAlpha` and `AllBeta`.
    pub(crate) fn from_map(version: KueueVersion, values: &Map<bool>) -> Result<Self, GateError> {
        if let Some(unknown) = values.keys().find(|name| !is_known(name)) {
            return Err(GateError::Unknown(unknown.clone()));
        }
        let mut gates = Self::of(version);
        for &gate in Gate::ALL {
            let (default, stage) = gate.default_and_stage(version);
            let of_stage = match stage {
                Stage::Alpha => values.get("AllAlpha"),
                Stage::Beta => values.get("AllBeta"),
                Stage::Later | Stage::Deprecated | Stage::Locked => None,
            };
            let enabled = *values.get(gate.as_str()).or(of_stage).unwrap_or(&default);
            if stage == Stage::Locked && enabled != default {
                return Err(GateError::Locked(gate, default));
            }
            gates = gates.with(gate, enabled);
        }
        // A Configuration that was written before a gate existed must not fail because of it.
        let is_implied = |gate: Gate| {
            gate.default_and_stage(KueueVersion::V0_19).1 == Stage::Later
                && !values.contains_key(gate.as_str())
        };
        while let Some((gate, _)) = gates.unmet_needs().find(|(gate, _)| is_implied(*gate)) {
            gates = gates.with(gate, false);
        }
        let unmet: Vec<_> = gates.unmet_needs().collect();
        if unmet.is_empty() { Ok(gates) } else { Err(GateError::UnmetNeeds(unmet)) }
    }

    fn unmet_needs(self) -> impl Iterator<Item = (Gate, Gate)> {
        let needs = Gate::ALL.iter().flat_map(|&gate| gate.row().needs.iter().map(move |&need| (gate, need)));
        needs.filter(move |&(gate, need)| self.enabled(gate) && !self.enabled(need))
    }
}

impl fmt::Debug for Gates {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entry(&"version", &self.version).entries(self.changed()).finish()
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
