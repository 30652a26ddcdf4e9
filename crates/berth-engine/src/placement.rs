//! Whether a pod may run on a flavor's nodes.

use crate::{Flavor, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Name,
    pub operator: Name,
    pub value: Name,
    pub effect: Name,
}

/// One of a node selector term's `matchExpressions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Name,
    pub values: Vec<Name>,
}

/// What a pod template says about the nodes it may run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub tolerations: Vec<Toleration>,
    pub node_selector: Vec<(Name, Name)>,
    /// Required node affinity: any one term must hold whole.
    pub required_terms: Vec<Vec<Requirement>>,
}

impl Placement {
    pub(crate) fn untolerated_taint<'a>(&self, flavor: &'a Flavor) -> Option<&'a Taint> {
        let tolerated =
            |taint| self.tolerations.iter().chain(&flavor.tolerations).any(|each| each.tolerates(taint));
        let repels = |taint: &Taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute");
        flavor.taints.iter().find(|taint| repels(taint) && !tolerated(taint))
    }

    /// Keys that the flavor does not set are left for the pod's scheduler to judge.
    pub(crate) fn matches_labels(&self, flavor: &Flavor) -> bool {
        let label =
            |key: &Name| flavor.node_labels.iter().find(|(name, _)| name == key).map(|(_, value)| value);
        let term_holds = |term: &Vec<Requirement>| {
            term.iter()
                .all(|requirement| label(&requirement.key).is_none_or(|value| requirement.holds(value)))
        };
        self.node_selector.iter().all(|(key, wanted)| label(key).is_none_or(|value| value == wanted))
            && (self.required_terms.is_empty() || self.required_terms.iter().any(term_holds))
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                operator => compares(&taint.value, operator, &self.value),
            }
    }
}

impl Requirement {
    fn holds(&self, label: &Name) -> bool {
        match (self.operator.as_str(), self.values.as_slice()) {
            ("In", values) => values.contains(label),
            ("NotIn", values) => !values.contains(label),
            ("Exists", _) => true,
            (operator, [bound]) => compares(label, operator, bound),
            _ => false,
        }
    }
}

fn compares(value: &str, operator: &str, bound: &str) -> bool {
    match (value.parse::<i64>(), operator, bound.parse::<i64>()) {
        (Ok(value), "Gt", Ok(bound)) => value > bound,
        (Ok(value), "Lt", Ok(bound)) => value < bound,
        _ => false,
    }
}
