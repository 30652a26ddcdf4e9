//! Whether a pod may run on a flavor's nodes.

use crate::Name;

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
