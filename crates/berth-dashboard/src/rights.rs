//! What a caller may see. Each right is one that kubectl would need for the same objects.

use std::collections::BTreeSet;

use berth_api::GROUP;
use berth_api::manifests::VISIBILITY_GROUP;
use berth_server::{Access, Denial, User, Wanted};
use http::StatusCode;
use serde::Serialize;
use serde_json::json;

use crate::refusal::Refusal;

pub(crate) enum Caller<'a> {
    /// The user whose credentials the dashboard runs with.
    Owner,
    /// That user, with rights in one namespace only.
    Tenant(&'a str),
    User(User, &'a Access),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Right {
    /// This right and the next three are checked in the view's namespace.
    Workloads,
    LocalQueues,
    Events,
    Positions,
    AllWorkloads,
    ClusterQueues,
    Cohorts,
    Flavors,
    Topologies,
    Nodes,
}

pub(crate) type Rights = BTreeSet<Right>;

impl Right {
    /// The verb, the API group and the resource.
    fn grant(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Workloads | Self::AllWorkloads => ("list", GROUP, "workloads"),
            Self::LocalQueues => ("list", GROUP, "localqueues"),
            Self::Events => ("list", "", "events"),
            Self::Positions => ("get", VISIBILITY_GROUP, "localqueues/pendingworkloads"),
            Self::ClusterQueues => ("list", GROUP, "clusterqueues"),
            Self::Cohorts => ("list", GROUP, "cohorts"),
            Self::Flavors => ("list", GROUP, "resourceflavors"),
            Self::Topologies => ("list", GROUP, "topologies"),
            Self::Nodes => ("list", "", "nodes"),
        }
    }

    fn scope(self, namespace: &str) -> &str {
        if self.is_namespaced() { namespace } else { "" }
    }

    pub(crate) fn is_namespaced(self) -> bool {
        self <= Self::Positions
    }

    /// Returns the message for a caller who lacks the right.
    pub(crate) fn lack(self, namespace: &str) -> String {
        let (verb, _, resource) = self.grant();
        match self.scope(namespace) {
            "" => format!("You may not {verb} {resource} in the whole cluster."),
            namespace => format!("You may not {verb} {resource} in namespace {namespace}."),
        }
    }
}

impl Caller<'_> {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Owner | Self::Tenant(_) => None,
            Self::User(user, _) => Some(&user.username),
        }
    }

    pub(crate) async fn has(&self, right: Right, namespace: &str) -> Result<bool, Refusal> {
        let (user, access) = match self {
            Self::Owner => return Ok(true),
            // The dashboard's own store lacks the other tenants' jobs, so its positions would be wrong.
            Self::Tenant(own) => return Ok(right < Right::Positions && *own == namespace),
            Self::User(user, access) => (user, access),
        };
        let (verb, group, resource) = right.grant();
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": right.scope(namespace),
        });
        match access.authorize(user, Wanted::Resource(attributes)).await {
            Ok(()) => Ok(true),
            Err(Denial::Forbidden(_)) => Ok(false),
            Err(other) => Err(other.into()),
        }
    }

    /// Refuses a caller who lacks any of `needed`. Returns those, with the rights of `useful` that the caller has.
    pub(crate) async fn rights(
        &self,
        needed: &[Right],
        useful: &[Right],
        namespace: &str,
    ) -> Result<Rights, Refusal> {
        let mut rights = Rights::new();
        for right in needed.iter().chain(useful) {
            if self.has(*right, namespace).await? {
                rights.insert(*right);
            } else if needed.contains(right) {
                return Err(Refusal::new(StatusCode::FORBIDDEN, right.lack(namespace)));
            }
        }
        Ok(rights)
    }
}
