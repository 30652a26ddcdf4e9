//! What the server says about itself: its version, health, groups and resources.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::{Body, reply, with_type};
use crate::catalog::{Catalog, Endpoint, endpoints, split_api_version};
use crate::error::{Error, Result};

pub(super) const RELEASE: &str = "v1.34.0-sandbox";

pub(super) fn respond(catalog: &Catalog, path: &[&str]) -> Result<Response<Body>> {
    let document = match path {
        ["healthz" | "livez" | "readyz"] => {
            return Ok(with_type("text/plain", Full::from("ok").boxed_unsync()));
        }
        ["version"] => Some(
            json!({"major": "1", "minor": "34", "gitVersion": RELEASE, "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "", "platform": ""}),
        ),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["api", version] => resource_list(catalog, version),
        ["apis"] => Some(group_list(catalog)),
        ["apis", name] => group(catalog, name),
        ["apis", name, version] => resource_list(catalog, &format!("{name}/{version}")),
        _ => None,
    };
    Ok(reply(200, document.ok_or_else(Error::no_such_path)?.to_string()))
}

/// Built-in groups come first, so that they win when names clash.
fn group_list(catalog: &Catalog) -> Value {
    let names: BTreeSet<_> = endpoints(catalog).map(|e| (e.is_custom(), e.group().to_owned())).collect();
    let groups: Vec<_> = names
        .iter()
        .filter(|(_, name)| !name.is_empty())
        .filter_map(|(_, name)| group(catalog, name))
        .collect();
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
}

fn group(catalog: &Catalog, name: &str) -> Option<Value> {
    let served = endpoints(catalog).filter(|endpoint| endpoint.group() == name);
    let ranked: BTreeSet<_> =
        served.map(|e| (Reverse(maturity(e.version_name())), e.api_version().to_owned())).collect();
    let versions: Vec<_> =
        ranked.iter().map(|(_, v)| json!({"groupVersion": v, "version": split_api_version(v).1})).collect();
    Some(
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "preferredVersion": versions.first()?, "versions": versions}),
    )
}

/// Orders `v2` over `v1` over `v2beta1` over `v1beta2` over `v1alpha1`, and any other name last.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let numbers = version.strip_prefix('v')?;
    let staged = |stage, rank| numbers.split_once(stage).map(|(major, minor)| (rank, major, minor));
    let (rank, major, minor) = staged("alpha", 0).or(staged("beta", 1)).unwrap_or((2, numbers, "0"));
    Some((rank, major.parse().ok()?, minor.parse().ok()?))
}

fn resource_list(catalog: &Catalog, api_version: &str) -> Option<Value> {
    let resources: Vec<_> =
        endpoints(catalog).filter(|e| e.api_version() == api_version).flat_map(|e| describe(&e)).collect();
    (!resources.is_empty()).then(|| json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources}))
}

fn describe(endpoint: &Endpoint) -> Vec<Value> {
    let resource = &endpoint.resource;
    let mut entries = vec![json!({
        "name": resource.plural, "singularName": resource.singular, "kind": resource.kind, "namespaced": resource.namespaced,
        "shortNames": resource.short_names, "categories": resource.categories,
        "verbs": ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
    })];
    if endpoint.version().has_status {
        entries.push(
            json!({"name": format!("{}/status", resource.plural), "singularName": "", "kind": resource.kind,
            "namespaced": resource.namespaced, "verbs": ["get", "patch", "update"]}),
        );
    }
    entries
}
