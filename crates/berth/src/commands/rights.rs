//! Asks the API server what someone may do.

use std::fmt;

use serde_json::json;

use super::connection::Cluster;

pub(super) struct Right {
    verb: &'static str,
    group: String,
    /// The resource, with its subresource if it has one.
    resource: String,
    /// An empty namespace means all of them.
    namespace: String,
}

impl Right {
    pub(super) fn new(verb: &'static str, group: &str, resource: &str) -> Self {
        Self { verb, group: group.to_owned(), resource: resource.to_owned(), namespace: String::new() }
    }

    pub(super) fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Returns true if the ServiceAccount of that namespace and name has the right. Without one, the caller is checked.
    pub(super) async fn is_held(&self, cluster: &Cluster, by: Option<(&str, &str)>) -> anyhow::Result<bool> {
        const AUTHORIZATION: &str = "authorization.k8s.io/v1";
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        let mut spec = json!({"resourceAttributes": {
            "verb": self.verb, "group": self.group, "resource": resource, "subresource": subresource,
            "namespace": self.namespace,
        }});
        if let Some((namespace, name)) = by {
            spec["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
            spec["groups"] = json!([
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}")
            ]);
        }
        let kind = if by.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
        let reviews = cluster.group_version(AUTHORIZATION).child(&format!("{}s", kind.to_lowercase()));
        let review =
            reviews.create(&json!({"apiVersion": AUTHORIZATION, "kind": kind, "spec": spec})).await?;
        Ok(review["status"]["allowed"] == true)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.verb, self.resource)?;
        if self.namespace.is_empty() { Ok(()) } else { write!(out, " in {}", self.namespace) }
    }
}
