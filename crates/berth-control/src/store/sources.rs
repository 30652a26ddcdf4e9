//! Which collections the store follows, and how far it can be trusted to be complete.

use std::collections::btree_map::Entry;

use berth_api::gates::Gate;
use berth_jobs::Kinds;

use super::Store;
use crate::base::{Change, ObjectVersion, SOURCES, Selection, Source, Target, Versions, multikueue_sources};

/// `is_followed` tells which of the sources that are added on demand have been.
pub(super) fn wanted_sources(kinds: &Kinds, is_followed: impl Fn(Source) -> bool) -> Vec<Source> {
    let mut sources = [&Source::all(kinds)[..], &SOURCES, &multikueue_sources(kinds)].concat();
    sources.extend((!sources.contains(&Source::Pod)).then_some(Source::Pod));
    if is_followed(Source::Node) || kinds.settings().gates.enabled(Gate::FailureRecoveryPolicy) {
        sources.push(Source::Node);
    }
    sources.extend(is_followed(Source::DisruptionBudget).then_some(Source::DisruptionBudget));
    sources.extend(kinds.settings().live.as_ref().map(|_| Source::LiveSettings));
    sources
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Following,
    /// This replica is elected, and not yet sure to know all that the last leader wrote.
    CatchingUp,
    Leading,
    /// The store holds a fixed set of objects.
    Offline,
}

impl Store {
    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
    }

    /// Returns false for a set of files, where an object that is absent need not be gone.
    pub(crate) fn is_live(&self) -> bool {
        self.mode != Mode::Offline
    }

    /// Returns true if a Workload without an owner stands for a job, as those of a trace do.
    pub(crate) fn is_replay(&self) -> bool {
        self.is_replay
    }

    pub(crate) fn begin_replay(&mut self) {
        self.is_replay = true;
    }

    pub(crate) fn node_sync(&self) -> NodeSync {
        self.node_sync
    }

    pub(crate) fn sources(&self) -> &[Source] {
        &self.sources
    }

    pub(crate) fn sources_generation(&self) -> u64 {
        self.sources_generation
    }

    pub(crate) fn versions(&self, source: Source) -> Option<&Versions> {
        self.versions.get(&source)
    }

    pub(crate) fn versions_mut(&mut self, source: Source) -> Option<&mut Versions> {
        self.versions.get_mut(&source)
    }

    pub(crate) fn is_unavailable(&self, source: Source) -> bool {
        self.versions(source).is_some_and(Versions::is_unavailable)
    }

    /// Returns every object that is known to exist, in the order of the sources.
    pub(crate) fn targets(&self) -> impl Iterator<Item = Target> {
        self.versions.iter().flat_map(|(source, versions)| versions.keys().map(|key| source.at(key)))
    }

    /// Asks for a consistent list of each source that is `wanted`.
    pub(crate) fn relist(&mut self, wanted: impl Fn(Source) -> bool) {
        self.sources_generation += 1;
        let chosen = self.versions.iter_mut().filter(|(source, _)| wanted(**source));
        chosen.for_each(|(_, versions)| versions.await_list(self.sources_generation));
    }

    /// Returns whether every list that was asked for has ended.
    pub(crate) fn has_listed(&self) -> bool {
        self.versions.values().all(Versions::is_listed)
    }

    /// A set of files has no lists to wait for.
    pub(crate) fn assume_loaded(&mut self) {
        self.versions.values_mut().for_each(Versions::assume_loaded);
    }

    /// Returns which objects of the source are needed, and how much of each.
    pub(crate) fn selection(&self, source: Source) -> Selection {
        let (namespace, mut labels) = source.scope(&self.settings);
        if source == Source::Pod && !self.needs_whole_nodes() && !berth_jobs::pods::are_queued(&self.settings)
        {
            labels = berth_api::keys::POD_SET_LABEL.into();
        }
        let metadata_only = source == Source::Node && !self.needs_whole_nodes();
        Selection { namespace, labels, name: source.only_name(&self.settings), metadata_only }
    }

    /// Returns whether anything depends on what nodes have, and on every pod that is bound to them.
    pub(crate) fn needs_whole_nodes(&self) -> bool {
        self.node_sync != NodeSync::Unneeded || self.settings.gates.enabled(Gate::FailureRecoveryPolicy)
    }

    pub(crate) fn follows(&self, source: Source) -> bool {
        self.versions.contains_key(&source)
    }

    /// Follows the source from now on, and no decision waits for its list. Returns true if that is new.
    fn follow(&mut self, source: Source) -> bool {
        let Entry::Vacant(place) = self.versions.entry(source) else { return false };
        self.sources_generation += 1;
        let versions = place.insert(Versions::default());
        versions.set_generation(self.sources_generation);
        versions.assume_loaded();
        self.sources = wanted_sources(&self.kinds, |it| self.follows(it));
        true
    }

    pub(crate) fn follow_node_names(&mut self) {
        self.follow(Source::Node);
    }

    /// Pods are listed anew, since their labels were not kept so far.
    pub(crate) fn follow_disruption_budgets(&mut self) {
        if self.follow(Source::DisruptionBudget) {
            self.relist(|it| matches!(it, Source::DisruptionBudget | Source::Pod));
        }
    }

    pub(crate) fn knows_disruption_budgets(&self) -> bool {
        self.versions(Source::DisruptionBudget).is_some_and(|it| it.is_listed() && !it.is_unavailable())
    }

    pub(crate) fn is_view_loaded(&self) -> bool {
        let needed = [
            Source::Namespace,
            Source::LocalQueue,
            Source::WorkloadPriorityClass,
            Source::KindDescription,
            Source::ClusterQueue,
            Source::Cohort,
            Source::PriorityClass,
            Source::AdmissionCheck,
        ];
        needed.iter().all(|source| self.versions.get(source).is_some_and(|versions| versions.is_loaded()))
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.versions.values().all(|versions| versions.is_loaded())
    }

    /// Returns whether the store is complete, so that a change must reach whatever depends on it.
    pub(crate) fn is_current(&self) -> bool {
        self.mode == Mode::Leading || self.is_loaded()
    }

    pub(crate) fn object_version(&self, target: &Target) -> Option<&ObjectVersion> {
        self.versions.get(&target.source)?.get(&target.key)
    }

    /// Returns what tells this cluster from others: the UID of a namespace that is never deleted.
    pub(crate) fn cluster_uid(&self) -> berth_api::SmolStr {
        self.object_version(&Source::Namespace.named("kube-system"))
            .map(|it| it.uid.clone())
            .unwrap_or_default()
    }

    /// Follows Nodes and all pods from now on.
    pub(crate) fn begin_node_sync(&mut self) {
        if self.node_sync != NodeSync::Unneeded || !self.settings.gates.enabled(Gate::TopologyAwareScheduling)
        {
            return;
        }
        // Only their names may have been read so far.
        if !self.needs_whole_nodes() {
            self.versions.remove(&Source::Node);
        }
        self.node_sync = if self.mode == Mode::Offline { NodeSync::Complete } else { NodeSync::Needed };
        self.sources_generation += 1;
        for source in [Source::Node, Source::Pod] {
            self.versions.entry(source).or_default().set_generation(self.sources_generation);
        }
        self.sources = wanted_sources(&self.kinds, |it| self.follows(it));
    }

    /// Returns true if this change completes the sync.
    pub(crate) fn follow_node_sync(&mut self, source: Source, change: &Change<impl Sized>) -> bool {
        let has_nodes = || self.versions.get(&Source::Node).is_some_and(|versions| versions.is_loaded());
        self.node_sync = match (self.node_sync, source, change) {
            (NodeSync::Needed, Source::Pod, Change::ListBegan) => NodeSync::ListingPods,
            (NodeSync::ListingPods, Source::Pod, Change::ListEnded { .. }) if has_nodes() => {
                NodeSync::Complete
            }
            (NodeSync::ListingPods, Source::Pod, Change::ListEnded { .. }) => NodeSync::AwaitingNodes,
            (NodeSync::AwaitingNodes, Source::Node, Change::ListEnded { .. }) => NodeSync::Complete,
            _ => return false,
        };
        self.node_sync == NodeSync::Complete
    }
}

/// How much is known of the pods on the nodes. Only a list that began after the need arose tells all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NodeSync {
    #[default]
    Unneeded,
    Needed,
    ListingPods,
    AwaitingNodes,
    Complete,
}
