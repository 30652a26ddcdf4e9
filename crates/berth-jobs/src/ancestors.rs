//! Finds the job, if any, whose Workload already covers a given one.

use berth_api::config::Settings;
use berth_api::frameworks::Framework;
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::resource::Resource;
use berth_api::{SmolStr, keys};
use serde_json::Value;

use crate::dependency::Dependency;
use crate::json;
use crate::kind::JobInput;
use crate::kinds::Kinds;

const MAX_DEPTH: usize = 10;

/// The fields of an owner that the search needs. The default stands for an owner that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    uid: SmolStr,
    has_queue: bool,
    /// Berth ignores this owner, so it has no Workload that could cover a child.
    is_ignored: bool,
    is_deleting: bool,
    controller: Option<OwnerReference>,
}

impl Owner {
    /// `object` may be only its metadata, unless [`Kinds::may_ignore`] says otherwise.
    pub fn read(object: &Value, kinds: &Kinds) -> Self {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let gates = &kinds.settings().gates;
        let is_ignored = kinds.find(api_version, kind).is_some_and(|kind| {
            kind.adapter.is_ignored(JobInput { kind, job: object, dependency: None, gates })
        });
        json::metadata(object)
            .map(|metadata| Self { is_ignored, ..Self::from(&metadata) })
            .unwrap_or_default()
    }

    pub fn uid(&self) -> &SmolStr {
        &self.uid
    }
}

impl From<&ObjectMeta> for Owner {
    fn from(metadata: &ObjectMeta) -> Self {
        Self {
            uid: metadata.uid.clone(),
            has_queue: metadata.labels.get(keys::QUEUE_LABEL).is_some_and(|queue| !queue.is_empty()),
            is_ignored: false,
            is_deleting: metadata.deletion_timestamp.is_some(),
            controller: metadata.controller().cloned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ancestry {
    TopLevel,
    /// The UID of the topmost managed ancestor.
    ManagedBy(SmolStr),
    /// Read this object from the job's namespace, add it to the chain, and ask again.
    Needs {
        resource: Resource,
        name: SmolStr,
    },
    /// The chain has more than ten levels, or a cycle.
    TooDeep,
}

/// Follows controller references from `controller` through `chain`, the owners read so far.
pub fn ancestry(controller: Option<&OwnerReference>, chain: &[Owner], kinds: &Kinds) -> Ancestry {
    let (mut next, mut found) = (controller, Ancestry::TopLevel);
    for depth in 0..=MAX_DEPTH {
        let Some((reference, resource)) =
            next.and_then(|reference| Some((reference, known_kind(reference, kinds)?)))
        else {
            return found;
        };
        let Some(owner) = chain.get(depth) else {
            return Ancestry::Needs { resource, name: reference.name.clone() };
        };
        if owner.uid != reference.uid {
            return found;
        }
        if is_managed_kind(reference, kinds)
            && !owner.is_ignored
            && (owner.has_queue || kinds.settings().manage_jobs_without_queue_name)
        {
            found = Ancestry::ManagedBy(owner.uid.clone());
        }
        next = owner.controller.as_ref();
    }
    Ancestry::TooDeep
}

/// Returns true if a job must run although no Workload covers it any more. KubeRay keeps a deleted RayCluster until a
/// Job has removed its data from Redis.
pub fn cleans_up(controller: Option<&OwnerReference>, chain: &[Owner]) -> bool {
    controller.is_some_and(|owner| Dependency::RayCluster.resource().is(&owner.api_version, &owner.kind))
        && chain.first().is_some_and(|owner| owner.is_deleting)
}

pub(crate) fn is_managed_kind(owner: &OwnerReference, kinds: &Kinds) -> bool {
    let settings = kinds.settings();
    let enabled = built_in(owner).is_some_and(|framework| settings.integrations.enables(framework.name));
    enabled || kinds.find(&owner.api_version, &owner.kind).is_some() || external(owner, settings).is_some()
}

/// Returns the owner's kind, if the search for an ancestor passes through it.
pub fn known_kind(owner: &OwnerReference, kinds: &Kinds) -> Option<Resource> {
    const REPLICA_SET: Resource = Resource::of("apps/v1", "ReplicaSet", "replicasets");
    let built_in = built_in(owner).map(Framework::resource);
    let between = || REPLICA_SET.is(&owner.api_version, &owner.kind).then_some(REPLICA_SET);
    let described = || kinds.find(&owner.api_version, &owner.kind).map(|kind| kind.resource.clone());
    built_in.or_else(described).or_else(|| external(owner, kinds.settings())).or_else(between)
}

fn built_in(owner: &OwnerReference) -> Option<&'static Framework> {
    Framework::ALL.iter().find(|it| it.is(&owner.api_version, &owner.kind))
}

fn external(owner: &OwnerReference, settings: &Settings) -> Option<Resource> {
    let listed = settings.integrations.external_frameworks.iter();
    listed
        .map(|it| resource(&it.group, &it.version, &it.kind))
        .find(|it| it.is(&owner.api_version, &owner.kind))
}

fn resource(group: &str, version: &str, kind: &str) -> Resource {
    let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}").into() };
    Resource { api_version, kind: kind.into(), plural: None }
}
