//! Decides whether a pod may run on a flavor's nodes, or on one node.

use crate::{Flavor, Name, Node};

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
    /// The toleration has `tolerationSeconds`.
    pub expires: bool,
}

/// One of a node selector term's `matchExpressions` or `matchFields`.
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
    pub(crate) fn untolerated<'a>(&self, taints: &'a [Taint], flavor: &Flavor) -> Option<&'a Taint> {
        let tolerated =
            |taint| self.tolerations.iter().chain(&flavor.tolerations).any(|each| each.tolerates(taint));
        taints.iter().find(|taint| taint.repels() && !tolerated(taint))
    }

    pub(crate) fn tolerates_for_good(&self, taints: &[Taint], flavor: &Flavor) -> bool {
        let lasting = || self.tolerations.iter().chain(&flavor.tolerations).filter(|each| !each.expires);
        taints.iter().all(|taint| !taint.repels() || lasting().any(|each| each.tolerates(taint)))
    }

    pub(crate) fn allows(&self, node: &Node, flavor: &Flavor) -> bool {
        self.untolerated(&node.taints, flavor).is_none()
            && self.node_selector.iter().all(|(key, wanted)| node.label(key) == Some(wanted))
            && (self.required_terms.is_empty() || self.required_terms.iter().any(|term| node.meets(term)))
    }

    /// Keys that the flavor does not set are left to kube-scheduler.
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

impl Node {
    /// No node meets an empty term.
    pub(crate) fn meets(&self, term: &[Requirement]) -> bool {
        let holds = |requirement: &Requirement| {
            let is_name = requirement.key == Requirement::NODE_NAME;
            match if is_name { Some(&self.name) } else { self.label(&requirement.key) } {
                Some(value) => requirement.holds(value),
                None => matches!(requirement.operator.as_str(), "NotIn" | "DoesNotExist"),
            }
        };
        !term.is_empty() && term.iter().all(holds)
    }
}

impl Taint {
    pub fn repels(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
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
    /// The one key of `matchFields`.
    const NODE_NAME: &str = "metadata.name";

    pub(crate) fn holds(&self, label: &Name) -> bool {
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
