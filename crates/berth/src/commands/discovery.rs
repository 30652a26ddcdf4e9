//! The kinds that a cluster serves, and the `TYPE[.GROUP]/NAME` by which users name an object.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use berth_api::resource::Resource;
use berth_insight::did_you_mean;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Call, items, text, unless_absent};
use super::connection::Cluster;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Served {
    #[serde(skip)]
    api_version: String,
    kind: String,
    #[serde(rename = "name")]
    plural: String,
    pub(super) singular_name: String,
    short_names: Vec<String>,
    namespaced: bool,
}

impl Served {
    fn resource(&self) -> Resource {
        let Self { api_version, kind, plural, .. } = self;
        Resource { api_version: api_version.into(), kind: kind.into(), plural: Some(plural.into()) }
    }

    /// Returns a name such as `jobs.batch`.
    pub(super) fn full_name(&self) -> String {
        format!("{}.{}", self.plural, self.resource().group()).trim_end_matches('.').to_owned()
    }

    pub(super) fn collection<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Call<'a> {
        cluster.collection(&self.resource(), if self.namespaced { namespace } else { "" })
    }

    fn spellings(&self) -> impl Iterator<Item = String> {
        [self.kind.to_lowercase(), self.plural.clone()].into_iter().chain(self.short_names.clone())
    }
}

pub(super) struct Discovery<'a> {
    cluster: &'a Cluster,
    by_api_version: BTreeMap<String, Vec<Served>>,
}

impl<'a> Discovery<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, by_api_version: BTreeMap::new() }
    }

    pub(super) async fn kind(&mut self, api_version: &str, kind: &str) -> anyhow::Result<Option<Served>> {
        Ok(self.served(api_version).await?.iter().find(|it| it.kind == kind).cloned())
    }

    /// With an empty namespace, this returns the first object of that name in any namespace.
    pub(super) async fn object(&mut self, reference: &str, namespace: &str) -> anyhow::Result<Value> {
        let parts = reference
            .split_once('/')
            .filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
        let (kind, name) =
            parts.with_context(|| format!("{reference:?} is not TYPE[.GROUP]/NAME, such as job/train"))?;
        let served = self.spelt(&kind.to_lowercase()).await?;
        let collection = served.collection(self.cluster, namespace);
        if !namespace.is_empty() {
            return collection.require(name).await;
        }
        let named = collection.with("fieldSelector", format!("metadata.name={name}")).items().await?;
        named
            .into_iter()
            .next()
            .with_context(|| format!("{} {name:?} not found in any namespace", served.full_name()))
    }

    /// Groups are tried in the server's order of preference.
    async fn spelt(&mut self, spelling: &str) -> anyhow::Result<Served> {
        let (kind, qualifier) = spelling.split_once('.').unwrap_or((spelling, ""));
        let groups = self.cluster.at("/apis").get().await?;
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let mut known = Vec::new();
        for api_version in ["v1"].into_iter().chain(versions.map(|it| text(&it["groupVersion"]))) {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            if !group.starts_with(qualifier) && qualifier != format!("{version}.{group}") {
                continue;
            }
            // One aggregated API that is down must not hide the others.
            for served in self.served(api_version).await.unwrap_or_default() {
                if served.spellings().any(|own| own == kind) {
                    return Ok(served.clone());
                }
                known.extend(served.spellings());
            }
        }
        bail!("the cluster serves no type {spelling:?}{}", did_you_mean(kind, known))
    }

    async fn served(&mut self, api_version: &str) -> anyhow::Result<&[Served]> {
        if !self.by_api_version.contains_key(api_version) {
            let listing =
                unless_absent(self.cluster.group_version(api_version).get().await)?.unwrap_or_default();
            let entries = items(&listing["resources"]).iter().filter_map(|it| Served::deserialize(it).ok());
            let kinds = entries.filter(|it| !it.plural.contains('/'));
            let kinds = kinds.map(|it| Served { api_version: api_version.to_owned(), ..it });
            self.by_api_version.insert(api_version.to_owned(), kinds.collect());
        }
        Ok(&self.by_api_version[api_version])
    }
}
