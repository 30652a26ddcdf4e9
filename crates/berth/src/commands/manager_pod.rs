//! Reads how the manager is started from the pod spec of its Deployment.

use anyhow::{Context, anyhow};
use berth_api::resource::Resource;
use serde_json::Value;

use super::api::{items, text};
use super::manager;
use crate::invocation::Invocation;

pub(super) const DEPLOYMENTS: Resource = Resource::of("apps/v1", "Deployment", "deployments");

pub(super) fn container(pod: &Value) -> &Value {
    let all = items(&pod["containers"]);
    all.iter().find(|it| it["name"] == "manager").or(all.first()).unwrap_or(&Value::Null)
}

pub(super) fn flags(pod: &Value) -> impl Iterator<Item = &str> {
    let container = container(pod);
    items(&container["command"]).iter().skip(1).chain(items(&container["args"])).map(text)
}

pub(super) fn arguments(pod: &Value) -> anyhow::Result<manager::Arguments> {
    let line = Invocation::new(["/manager"].into_iter().chain(flags(pod)).map(Into::into));
    let parsed = crate::cli::parse(&line).map_err(|error| {
        anyhow!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    });
    Ok(parsed.context("its flags")?.manager)
}
