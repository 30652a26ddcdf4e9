//! Takes in pods and nodes, and reviews a Workload's pods whenever it is reconciled.

use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;
use serde::Deserialize;

use super::pod::{Pod, workload_named};
use super::summary::{Summary, Terms};
use super::{DELETED_NODE_SECONDS, UNKNOWN_NODE_SECONDS};
use crate::base::{Change, Effects, Event, RawObject, Source};
use crate::store::Store;
use crate::store::sources::Mode;
use crate::store::workload::WorkloadEntry;

/// Every watch has passed this resource version.
const ALL_PODS_REPORTED: u64 = 0;

impl Store {
    pub(crate) fn follow_pod(
        &mut self,
        raw: &RawObject,
        metadata: &ObjectMeta,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let (key, live) = (&raw.target.key, &mut self.live_pods);
        let Some(workload) = workload_named(key, metadata) else {
            self.unfollow_pod(key, effects);
            return Ok(());
        };
        let before = live.get(key).map(|(workload, pod)| (workload.clone(), pod.clone()));
        let earlier = before.as_ref().map(|(_, pod)| pod);
        let Some(pod) = Pod::read(raw, metadata, earlier, &mut live.requests, &self.settings)? else {
            self.unfollow_pod(key, effects);
            return Ok(());
        };
        if before.as_ref().is_some_and(|before| (&before.0, &before.1) == (&workload, &pod)) {
            return Ok(());
        }
        let node = pod.node.clone();
        live.insert(key, &workload, pod);
        let nodes = self.versions.get(&Source::Node).filter(|_| live.has_listed_nodes);
        if nodes.is_some_and(|nodes| nodes.get(&Key::cluster(&node)).is_none()) {
            live.set_node(&node, Some(raw.now.as_second() + UNKNOWN_NODE_SECONDS));
        }
        before
            .into_iter()
            .map(|(workload, _)| workload)
            .chain([workload])
            .for_each(|it| self.pods_changed(&it, effects));
        Ok(())
    }

    pub(crate) fn unfollow_pod(&mut self, key: &Key, effects: &mut Effects) {
        if let Some(workload) = self.live_pods.remove(key) {
            self.pods_changed(&workload, effects);
        }
    }

    fn pods_changed(&mut self, workload: &Key, effects: &mut Effects) {
        let live = &mut self.live_pods;
        if live.by_workload.get(workload).is_some_and(|it| it.pods.is_empty()) {
            live.by_workload.remove(workload);
        }
        effects.enqueue(self.workloads.target_for_pods(workload));
    }

    pub(crate) fn follow_node(&mut self, node: &Key, exists: bool, now: Timestamp, effects: &mut Effects) {
        let lost_from = (!exists).then(|| now.as_second() + DELETED_NODE_SECONDS);
        self.live_pods.set_node(node.text(), lost_from).iter().for_each(|it| self.pods_changed(it, effects));
    }

    /// Notes how far the watch of pods has come, and finds the pods whose nodes a list lacks.
    pub(crate) fn follow_watch(
        &mut self,
        source: Source,
        change: &Change<impl Sized>,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let (Some(versions), live) = (self.versions.get(&source), &mut self.live_pods) else { return };
        match (source, change) {
            (Source::Pod, _) => live.version = versions.delivered(),
            (Source::Node, Change::ListBegan) => live.has_listed_nodes = false,
            (Source::Node, Change::ListEnded { .. }) => {
                live.has_listed_nodes = true;
                let nodes = live.by_node.from("".into()).map(|(node, _)| node);
                let unknown: Vec<_> =
                    nodes.filter(|node| versions.get(&Key::cluster(node)).is_none()).cloned().collect();
                let lost_from = Some(now.as_second() + UNKNOWN_NODE_SECONDS);
                let concerned: Vec<_> =
                    unknown.iter().flat_map(|node| live.set_node(node, lost_from)).collect();
                concerned.iter().for_each(|workload| self.pods_changed(workload, effects));
            }
            _ => {}
        }
    }

    /// Brings the summary of the Workload's pods up to date. The Workload need not exist.
    /// `terms` says what a Workload that holds quota allows its pods.
    pub(crate) fn review_pods(
        &mut self,
        key: &Key,
        terms: impl FnOnce(&Self, WorkloadId, &WorkloadEntry) -> Terms,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let (workloads, live) = (&self.workloads, &self.live_pods);
        if live.by_workload.is_empty() {
            return;
        }
        let name = workloads.known_as(key);
        let Some(own) = live.by_workload.get(&name) else { return };
        let holder = workloads.holder_known_as(&name).and_then(|id| Some((id, workloads.get(id)?)));
        if holder.is_some_and(|(_, holder)| holder.key != *key) {
            return;
        }
        let next = holder.map_or_else(Summary::default, |(id, holder)| {
            let terms = terms(self, id, holder);
            own.summary.next(&own.pods, &terms, &live.lost_nodes, now.as_second())
        });
        let (before, mut events) = (&own.summary, Vec::new());
        let mut concerned: Vec<_> =
            next.abandoned.symmetric_difference(&before.abandoned).map(|pod| Source::Pod.at(pod)).collect();
        if let Some((_, holder)) = holder {
            let event_subjects = || [holder.target()].into_iter().chain(holder.job.clone());
            for (pod, cause) in
                next.presumed_gone.iter().filter(|(pod, _)| !before.presumed_gone.contains_key(pod))
            {
                let note = format!("Pod {} has not ended, but no longer holds quota: {cause}", pod.name());
                let about = event_subjects().chain([Source::Pod.at(pod)]);
                events.extend(about.map(|it| (it, Event::warning("PodWrittenOff", &note))));
            }
            if let Some((_, first)) = next.oversized().filter(|_| before.oversized().is_none()) {
                events.extend(event_subjects().map(|it| (it, Event::warning("PodLargerThanCharge", first))));
            }
            if next.has_abandoned_pods() != before.has_abandoned_pods() {
                let children = holder.controller_uid.iter().flat_map(|uid| self.jobs.descendants(uid));
                concerned.extend(children.cloned());
            }
        }
        let holder = holder.map(|(id, holder)| (id, holder.uid.clone()));
        if let Some(own) = self.live_pods.by_workload.get_mut(&name) {
            (own.summary, own.holder) = (next, holder);
        }
        concerned.into_iter().for_each(|target| effects.enqueue(target));
        if self.mode == Mode::Leading {
            events.into_iter().for_each(|(about, event)| effects.record(about, event, now));
            self.follow_node_names();
        }
    }

    /// Takes in a list of pods that was read for this Workload. Returns whether the watch has reported its pods.
    pub(crate) fn confirm_pods(&mut self, workload: &Key, list: &[u8]) -> serde_json::Result<bool> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Item>>,
        }
        #[derive(Deserialize)]
        struct Item {
            metadata: ObjectMeta,
        }
        let items = serde_json::from_slice::<List>(list)?.items;
        let Some((id, entry)) = self.workloads.find(workload) else { return Ok(true) };
        let name = entry.known_as();
        let is_reported = |Item { metadata }: &Item| {
            let pod = workload.sibling(&metadata.name);
            workload_named(&pod, metadata).is_none_or(|own| own != name)
                || self
                    .object_version(&Source::Pod.at(&pod))
                    .is_some_and(|object_version| object_version.uid == metadata.uid)
        };
        let is_complete = items.iter().flatten().all(is_reported);
        if let Some(entry) = self.workloads.get_mut(id).filter(|_| is_complete) {
            entry.marks.last_pod_version = Some(ALL_PODS_REPORTED);
        }
        Ok(is_complete)
    }
}
