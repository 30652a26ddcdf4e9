//! MultiKueue: Workloads that hold quota here and run on a worker cluster. `docs/multikueue.md` describes it.
//!
//! ```text
//! reserved ──nominate──▶ a copy on each nominee ──one is admitted──▶ placed ──▶ the job's copy, and its status back
//! ```
//!
//! A job is copied only after its worker's name is stored, so two workers never get it for one reservation. Each
//! worker has its own index of our copies and its own agenda, so that one which hangs holds up no other.

mod activity;
mod copies;
mod dispatch;
mod errands;
mod link;
mod local;
mod quota;
mod room;
mod worker;

use std::collections::BTreeMap;

use berth_api::gates::Gate;
use berth_api::resource::Resource;
use berth_api::v1beta2::{MultiKueueCluster, MultiKueueConfigSpec};
use berth_api::{Kind, Map, SmolStr};
use berth_jobs::Kinds;
use jiff::Timestamp;
use serde_json::Value;

pub use self::errands::RemoteTicket;
pub use self::worker::LinkFault;
use self::worker::Worker;
use crate::source::{JobKindId, Source, Target};

/// On a Workload's copy: which reservation it was made for.
const RESERVATION_ANNOTATION: &str = "berth/reservation";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MultiKueue {
    Config,
    Cluster,
    /// Jobs whose Workloads another controller makes.
    External(JobKindId),
}

const CLUSTER: Source = Source::MultiKueue(MultiKueue::Cluster);

impl MultiKueue {
    pub(crate) fn resource(self) -> Resource {
        match self {
            Self::Config => Kind::MultiKueueConfig.resource(),
            Self::Cluster => Kind::MultiKueueCluster.resource(),
            Self::External(id) => id.resource(),
        }
    }
}

pub(crate) fn sources(kinds: &Kinds) -> Vec<Source> {
    let settings = kinds.settings();
    let external = settings.multi_kueue.external_frameworks.iter().filter_map(|it| {
        let api_version = SmolStr::from(format!("{}/{}", it.name.group, it.name.version));
        let is_ours = kinds.find(&api_version, &it.name.kind).is_some();
        let resource = Resource { api_version, kind: it.name.kind.clone(), plural: None };
        JobKindId::of(&resource)
            .filter(|_| !is_ours && settings.gates.enabled(Gate::MultiKueueAdaptersForCustomJobs))
    });
    let parts =
        [MultiKueue::Config, MultiKueue::Cluster].into_iter().chain(external.map(MultiKueue::External));
    parts.filter(|_| settings.gates.enabled(Gate::MultiKueue)).map(Source::MultiKueue).collect()
}

#[derive(Default)]
pub(crate) struct Fleet {
    /// The collections of external jobs.
    external: Vec<Source>,
    configs: Map<MultiKueueConfigSpec>,
    clusters: Map<MultiKueueCluster>,
    workers: Map<Worker>,
    /// Grows whenever a worker comes, goes or is to be reached in another way.
    edition: u64,
    /// When each worker that has no MultiKueueCluster was first missed.
    missed_since: Map<Timestamp>,
    /// The Workloads that are being dispatched and their jobs, whole. External jobs always.
    originals: BTreeMap<Target, Original>,
    choices: room::Choices,
}

struct Original {
    uid: SmolStr,
    json: Box<str>,
    /// A mirrored status of which the API server kept nothing new, since it lacks those fields.
    pruned: Option<Value>,
}

impl Original {
    fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Fleet {
    pub(crate) fn new(kinds: &Kinds) -> Self {
        let mut external = sources(kinds);
        external.retain(|source| matches!(source, Source::MultiKueue(MultiKueue::External(_))));
        Self { external, ..Self::default() }
    }

    pub(crate) fn note_pruned(&mut self, target: &Target, status: &Value) {
        if let Some(original) = self.originals.get_mut(target) {
            original.pruned = Some(status.clone());
        }
    }
}
