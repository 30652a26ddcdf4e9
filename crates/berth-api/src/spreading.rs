//! The annotation that spreads Workloads over the domains of a topology. `docs/topology.md` gives the rules.

use serde::Deserialize;
use serde_json::Value;

use crate::gates::{Gate, Gates};
use crate::keys::TOPOLOGY_SPREADING;
use crate::selector::LabelSelectorRequirement;
use crate::{Quantity, SmolStr, names};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spreading {
    #[serde(default)]
    workload_label_selectors: Vec<LabelSelectorRequirement>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    pub topology_key: SmolStr,
    pub max_share_allowing_placement: Quantity,
    #[serde(default)]
    pub enforcement_mode: EnforcementMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum EnforcementMode {
    #[default]
    Required,
    Preferred,
}

/// Returns the text of a pod template's annotation, if it has an effect.
pub fn annotation<'a>(template: &'a Value, gates: &Gates) -> Option<&'a str> {
    stated(template).filter(|_| gates.enabled(Gate::TASTopologySpreading))
}

/// Like [`annotation`], whatever the gate says.
pub fn stated(template: &Value) -> Option<&str> {
    template["metadata"]["annotations"][TOPOLOGY_SPREADING].as_str()
}

impl Spreading {
    /// `is_required` says whether the pod set requires a topology level. The error names the field and the cause.
    pub fn parse(text: &str, is_required: bool) -> Result<Self, String> {
        let spreading: Self =
            serde_json::from_str(text).map_err(|error| format!("must be a JSON object: {error}"))?;
        if !is_required {
            return Err(format!("needs {}", crate::keys::REQUIRED_TOPOLOGY));
        }
        spreading.check_selectors()?;
        spreading.check_rules()?;
        Ok(spreading)
    }

    /// Returns the label, and the values of it, by which Workloads are counted.
    pub fn selector(&self) -> Option<(&SmolStr, &[SmolStr])> {
        self.workload_label_selectors.first().map(|it| (&it.key, &it.values[..]))
    }

    fn check_selectors(&self) -> Result<(), String> {
        let (field, cause) = match &self.workload_label_selectors[..] {
            [] => return Ok(()),
            [one] if one.operator != "In" => ("[0].operator", "must be In".to_owned()),
            [one] if one.values.is_empty() => ("[0].values", "must not be empty".to_owned()),
            [one] => match (
                names::qualified_name(&one.key),
                one.values.iter().try_for_each(|it| names::label_value(it)),
            ) {
                (Err(cause), _) => ("[0].key", cause),
                (_, Err(cause)) => ("[0].values", cause),
                _ => return Ok(()),
            },
            _ => ("", "must have at most one item".to_owned()),
        };
        Err(format!("workloadLabelSelectors{field}: {cause}"))
    }

    fn check_rules(&self) -> Result<(), String> {
        if !(1..=2).contains(&self.rules.len()) {
            return Err("rules: must have 1 or 2 items".to_owned());
        }
        for (index, Rule { topology_key, max_share_allowing_placement: share, .. }) in
            self.rules.iter().enumerate()
        {
            names::qualified_name(topology_key)
                .map_err(|cause| format!("rules[{index}].topologyKey: {cause}"))?;
            if self.rules[..index].iter().any(|other| other.topology_key == *topology_key) {
                return Err(format!("rules[{index}].topologyKey: {topology_key} is repeated"));
            }
            if *share <= Quantity::ZERO || *share >= Quantity::from_units(1) {
                return Err(format!(
                    "rules[{index}].maxShareAllowingPlacement: must be above 0 and below 1, such as \"0.45\""
                ));
            }
        }
        Ok(())
    }

    /// Returns whether two pod sets may be in one group. A text that cannot be read has its own error.
    pub fn agree(left: Option<&str>, right: Option<&str>) -> bool {
        let read = |text: Option<&str>| text.map(|it| Self::parse(it, true).ok());
        read(left) == read(right)
    }
}

pub const DISAGREEMENT: &str = "the pod sets of a group must be spread in the same way";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_its_field() {
        let rule = r#"{"topologyKey": "rack", "maxShareAllowingPlacement": "0.45"}"#;
        let selecting =
            |selector: &str| format!(r#"{{"workloadLabelSelectors": [{selector}], "rules": [{rule}]}}"#);
        for (text, expected) in [
            ("rack".to_owned(), "must be a JSON object"),
            (r#"{"rules": []}"#.to_owned(), "rules: must have 1 or 2"),
            (format!(r#"{{"rules": [{rule}, {rule}]}}"#), "rules[1].topologyKey: rack is repeated"),
            (selecting("").replace(r#""0.45""#, "45"), "rules[0].maxShareAllowingPlacement: must be above 0"),
            (selecting("").replace("rules", "rule"), "must be a JSON object: unknown field `rule`"),
            (selecting(r#"{"key": "app", "operator": "Exists"}"#), "workloadLabelSelectors[0].operator"),
            (selecting(r#"{"key": "app", "operator": "In"}"#), "workloadLabelSelectors[0].values"),
        ] {
            let error = Spreading::parse(&text, true).unwrap_err();
            assert!(error.starts_with(expected), "{text}: {error}");
        }
        assert!(Spreading::parse(&selecting(""), false).unwrap_err().ends_with("podset-required-topology"));
        assert!(Spreading::agree(Some(&selecting("")), Some(&selecting("").replace("0.45", "450m"))));
        assert!(!Spreading::agree(Some(&selecting("")), None));
    }
}
