//! Addresses in the Kubernetes API: a collection, and an object in it.

use std::fmt;

use smol_str::format_smolstr;

use crate::SmolStr;

/// A kind of object, at the version in which it is read and written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    /// `None` where only the API server's discovery knows it.
    pub plural: Option<SmolStr>,
}

impl Resource {
    pub const fn of(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: SmolStr::new_static(api_version),
            kind: SmolStr::new_static(kind),
            plural: Some(SmolStr::new_static(plural)),
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Whether that is this kind, in any version.
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group_of(api_version)
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `namespace/name`, or only the name of a cluster-scoped object. The keys of a namespace sort together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(SmolStr);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        match namespace.is_empty() && !name.contains('/') {
            true => Self(name.into()),
            false => Self(format_smolstr!("{namespace}/{name}")),
        }
    }

    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }

    pub fn text(&self) -> &SmolStr {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_in_a_name_does_not_move_it_to_a_namespace() {
        let odd = Key::cluster("team/queue");
        assert_eq!((odd.namespace(), odd.name()), ("", "team/queue"));
        assert_ne!(odd, Key::new("team", "queue"));
    }
}
