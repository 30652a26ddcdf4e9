//! How the API describes itself: discovery, and OpenAPI 2 and 3.

use berth_api::manifests::{VISIBILITY_GROUP as GROUP, VISIBILITY_VERSIONS as VERSIONS};
use serde_json::{Map, Value, json};

use super::route::SUBRESOURCE;
use super::{JSON, KIND};

/// The resource, its kind, and whether it is namespaced.
const QUEUES: [(&str, &str, bool); 2] =
    [("clusterqueues", "ClusterQueue", false), ("localqueues", "LocalQueue", true)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Document {
    Groups,
    Group,
    Resources(&'static str),
    Swagger,
    OpenApiIndex,
    OpenApi(&'static str),
}

impl Document {
    pub(super) fn content(self) -> Value {
        let info = json!({"title": "Berth visibility", "version": env!("CARGO_PKG_VERSION")});
        match self {
            Self::Groups => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group()]}),
            Self::Group => group(),
            Self::Resources(version) => resources(version),
            Self::Swagger => json!({
                "swagger": "2.0", "info": info,
                "paths": VERSIONS.into_iter().flat_map(|version| self.paths(version)).collect::<Map<_, _>>(),
                "definitions": VERSIONS.into_iter().map(schema).collect::<Map<_, _>>(),
            }),
            Self::OpenApiIndex => {
                let entry = |version| {
                    let path = format!("apis/{GROUP}/{version}");
                    (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}))
                };
                json!({"paths": VERSIONS.into_iter().map(entry).collect::<Map<_, _>>()})
            }
            Self::OpenApi(version) => json!({
                "openapi": "3.0.0", "info": info,
                "paths": Map::from_iter(self.paths(version)),
                "components": {"schemas": Map::from_iter([schema(version)])},
            }),
        }
    }

    fn paths(self, version: &str) -> [(String, Value); 2] {
        let parameter = |name: &str, place: &str, kind: &str| {
            let mut parameter = json!({"name": name, "in": place, "required": place == "path"});
            match self {
                Self::Swagger => parameter["type"] = kind.into(),
                _ => parameter["schema"] = json!({"type": kind}),
            }
            parameter
        };
        let name = schema(version).0;
        let response = match self {
            Self::Swagger => {
                json!({"description": "OK", "schema": {"$ref": format!("#/definitions/{name}")}})
            }
            _ => {
                let schema = json!({"$ref": format!("#/components/schemas/{name}")});
                json!({"description": "OK", "content": {JSON: {"schema": schema}}})
            }
        };
        QUEUES.map(|(resource, kind, namespaced)| {
            let mut parameters = vec![parameter("name", "path", "string")];
            parameters.extend(namespaced.then(|| parameter("namespace", "path", "string")));
            parameters.extend(["offset", "limit"].map(|name| parameter(name, "query", "integer")));
            let get = json!({
                "description": format!("The pending Workloads of a {kind}, in order."),
                "operationId": format!("read{kind}PendingWorkloads{}", version.replacen('v', "V", 1)),
                "responses": {"200": response},
                "x-kubernetes-action": "get",
                "x-kubernetes-group-version-kind": {"group": GROUP, "version": version, "kind": KIND},
            });
            let scope = if namespaced { "/namespaces/{namespace}" } else { "" };
            let path = format!("/apis/{GROUP}/{version}{scope}/{resource}/{{name}}/{SUBRESOURCE}");
            (path, json!({"get": get, "parameters": parameters}))
        })
    }
}

fn group() -> Value {
    let newest_first = VERSIONS.iter().rev();
    let versions: Vec<_> =
        newest_first.map(|it| json!({"groupVersion": format!("{GROUP}/{it}"), "version": it})).collect();
    json!({"kind": "APIGroup", "apiVersion": "v1", "name": GROUP, "preferredVersion": versions[0], "versions": versions})
}

fn resources(version: &str) -> Value {
    let entries = QUEUES.map(|(resource, kind, namespaced)| {
        let (singular, pending) = (kind.to_lowercase(), format!("{resource}/{SUBRESOURCE}"));
        [
            json!({"name": resource, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": []}),
            json!({"name": pending, "singularName": "", "namespaced": namespaced, "kind": KIND, "verbs": ["get"]}),
        ]
    });
    json!({
        "kind": "APIResourceList", "apiVersion": "v1",
        "groupVersion": format!("{GROUP}/{version}"), "resources": entries.as_flattened(),
    })
}

/// A summary's schema, with its name.
fn schema(version: &str) -> (String, Value) {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let item = json!({
        "type": "object",
        "required": ["priority", "localQueueName", "positionInClusterQueue", "positionInLocalQueue"],
        "properties": {
            "metadata": field("object", "The Workload's name, namespace, creation time and owners."),
            "estimatedStart": field("object", "When it starts: noLaterThan and likely, each a time or unknown."),
            "priority": field("integer", "The Workload's priority."),
            "localQueueName": field("string", "The LocalQueue that it was submitted to."),
            "positionInClusterQueue": field("integer", "How many are ahead of it in the ClusterQueue."),
            "positionInLocalQueue": field("integer", "How many are ahead of it in the LocalQueue."),
        },
    });
    let summary = json!({
        "type": "object",
        "description": "One page of a queue's pending Workloads.",
        "required": ["items"],
        "properties": {
            "apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"},
            "items": {"type": "array", "items": item},
        },
        "x-kubernetes-group-version-kind": [{"group": GROUP, "version": version, "kind": KIND}],
    });
    (format!("io.x-k8s.kueue.visibility.{version}.{KIND}"), summary)
}
