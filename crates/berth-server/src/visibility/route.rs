//! What a path and its query ask for.

use berth_api::manifests::{VISIBILITY_GROUP, VISIBILITY_VERSIONS};
use berth_api::resource::Key;
use berth_control::{Page, QueueName};

use super::documents::Document;

pub(super) const SUBRESOURCE: &str = "pendingworkloads";
const DEFAULT_LIMIT: i64 = 1000;
const MAX_LIMIT: i64 = 100_000;

#[derive(Debug, PartialEq)]
pub(super) enum Route {
    Health,
    Document(Document),
    Pending { version: &'static str, queue: QueueName },
    Unknown,
}

impl Route {
    /// Nothing is unescaped: no valid name needs it, and rights are checked for the very name that is looked up.
    pub(super) fn of(path: &str) -> Self {
        let segments: Vec<_> = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).collect();
        let served = |version: &str| VISIBILITY_VERSIONS.into_iter().find(|own| *own == version);
        let route = match segments[..] {
            _ if segments.contains(&"") => None,
            ["healthz" | "readyz" | "livez"] => Some(Self::Health),
            ["apis"] => Some(Self::Document(Document::Groups)),
            ["apis", VISIBILITY_GROUP] => Some(Self::Document(Document::Group)),
            ["apis", VISIBILITY_GROUP, version, ref rest @ ..] => {
                served(version).and_then(|version| Self::within(version, rest))
            }
            ["openapi", "v2"] => Some(Self::Document(Document::Swagger)),
            ["openapi", "v3"] => Some(Self::Document(Document::OpenApiIndex)),
            ["openapi", "v3", "apis", VISIBILITY_GROUP, version] => {
                served(version).map(Document::OpenApi).map(Self::Document)
            }
            _ => None,
        };
        route.unwrap_or(Self::Unknown)
    }

    fn within(version: &'static str, segments: &[&str]) -> Option<Self> {
        let queue = match *segments {
            [] => return Some(Self::Document(Document::Resources(version))),
            ["clusterqueues", name, SUBRESOURCE] => QueueName::Cluster(name.into()),
            ["namespaces", namespace, "localqueues", name, SUBRESOURCE] => {
                QueueName::Local(Key::new(namespace, name))
            }
            _ => return None,
        };
        Some(Self::Pending { version, queue })
    }
}

/// Returns the queue's resource, namespace and name.
pub(super) fn parts(queue: &QueueName) -> (&'static str, &str, &str) {
    match queue {
        QueueName::Cluster(name) => ("clusterqueues", "", name),
        QueueName::Local(key) => ("localqueues", key.namespace(), key.name()),
    }
}

pub(super) fn page(queue: QueueName, query: &str) -> Result<Page, String> {
    let number = |name: &str| match parameter(query, name) {
        Some(text) => text.parse::<i64>().map_err(|_| format!("{name}: {text:?} is not a 64-bit integer")),
        None => Ok(0),
    };
    let limit = Some(number("limit")?).filter(|limit| *limit != 0).unwrap_or(DEFAULT_LIMIT);
    let count = |number: i64| usize::try_from(number.max(0)).unwrap_or(usize::MAX);
    Ok(Page { queue, offset: count(number("offset")?), limit: count(limit.min(MAX_LIMIT)) })
}

/// An empty parameter counts as absent.
pub(super) fn parameter(query: &str, name: &str) -> Option<String> {
    let (_, text) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?;
    (!text.is_empty()).then(|| text.into_owned())
}
