//! All Workloads, by slot and by what they belong to.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::WorkloadStatus;
use berth_engine::{Pool, WorkloadId};

use super::demand::PodSetShape;
use super::totals::QueueTotals;
use super::workload::{WorkloadEntry, job_named};
use crate::base::{Multimap, Source, Target, in_namespace};

#[derive(Default)]
pub(crate) struct Workloads {
    slots: Vec<Option<Box<WorkloadEntry>>>,
    free: Vec<WorkloadId>,
    ids: BTreeMap<Key, WorkloadId>,
    by_controller: Multimap<SmolStr, WorkloadId>,
    by_local_queue: Multimap<Key, WorkloadId>,
    by_serving_workload: Multimap<(SmolStr, i32), WorkloadId>,
    by_chain: Multimap<Key, WorkloadId>,
    by_predecessor: Multimap<Key, WorkloadId>,
    /// Holds only the Workloads that wait.
    by_claim_template: Multimap<Key, WorkloadId>,
    totals: QueueTotals,
    shapes: Pool<Vec<PodSetShape>>,
    statuses: Pool<WorkloadStatus>,
}

impl Workloads {
    pub(crate) fn get(&self, id: WorkloadId) -> Option<&WorkloadEntry> {
        self.slots.get(id.0 as usize)?.as_deref()
    }

    /// The caller may change only `sent` and `marks`, because the rest is indexed.
    pub(crate) fn get_mut(&mut self, id: WorkloadId) -> Option<&mut WorkloadEntry> {
        self.slots.get_mut(id.0 as usize)?.as_deref_mut()
    }

    pub(crate) fn totals(&self) -> &QueueTotals {
        &self.totals
    }

    pub(super) fn by_claim_template(&self) -> &Multimap<Key, WorkloadId> {
        &self.by_claim_template
    }

    /// Returns the name by which pods know the Workload at `key`, which need not exist.
    pub(crate) fn known_as(&self, key: &Key) -> Key {
        self.find(key).map_or_else(|| key.clone(), |(_, workload)| workload.known_as())
    }

    pub(crate) fn id(&self, key: &Key) -> Option<WorkloadId> {
        self.ids.get(key).copied()
    }

    pub(crate) fn find(&self, key: &Key) -> Option<(WorkloadId, &WorkloadEntry)> {
        self.with_id(self.ids.get(key)?)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (WorkloadId, &WorkloadEntry)> {
        self.ids.values().filter_map(|id| self.with_id(id))
    }

    pub(crate) fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        in_namespace(&self.ids, namespace).filter_map(|(_, id)| self.with_id(id))
    }

    pub(crate) fn with_prefix<'a>(&'a self, prefix: &'a Key) -> impl Iterator<Item = WorkloadId> {
        let following = self.ids.range(prefix..);
        following.take_while(|(key, _)| key.text().starts_with(prefix.text().as_str())).map(|(_, id)| *id)
    }

    pub(crate) fn successors_of<'a>(
        &'a self,
        slice: &'a WorkloadEntry,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        let claimants = self.by_predecessor.get(&slice.key).filter_map(|id| self.with_id(id));
        claimants.filter(|(_, it)| it.is_sibling_of(slice))
    }

    pub(crate) fn controlled_by<'a>(
        &'a self,
        uid: &SmolStr,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        self.by_controller.get(uid).filter_map(|id| self.with_id(id))
    }

    /// Returns those of the StatefulSet or LeaderWorkerSet with this UID.
    pub(crate) fn serving<'a>(
        &'a self,
        uid: &'a SmolStr,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        let own = self
            .by_serving_workload
            .from((uid.clone(), i32::MIN))
            .take_while(move |((owner, _), _)| owner == uid);
        own.filter_map(|(_, id)| self.with_id(id))
    }

    pub(crate) fn serving_group(&self, uid: &SmolStr, index: i32) -> Option<&WorkloadEntry> {
        self.get(*self.by_serving_workload.get(&(uid.clone(), index)).next()?)
    }

    pub(crate) fn in_chain<'a>(
        &'a self,
        first: &Key,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        self.by_chain.get(first).filter_map(|id| self.with_id(id))
    }

    /// Returns the Workload to reconcile when a pod changes that knows its Workload by `name`.
    pub(crate) fn target_for_pods(&self, name: &Key) -> Target {
        let holder = self.holder_known_as(name).and_then(|id| self.get(id));
        Source::Workload.at(holder.map_or(name, |holder| &holder.key))
    }

    /// Returns the Workload of that name, or the slice of the chain that it began, if that holds quota.
    pub(crate) fn holder_known_as(&self, key: &Key) -> Option<WorkloadId> {
        self.find(key)
            .into_iter()
            .chain(self.in_chain(key))
            .find(|(_, it)| it.held().is_some())
            .map(|(id, _)| id)
    }

    pub(crate) fn in_local_queue<'a>(
        &'a self,
        queue: &Key,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        self.by_local_queue.get(queue).filter_map(|id| self.with_id(id))
    }

    pub(crate) fn holding_in<'a>(
        &'a self,
        queue: &SmolStr,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        self.totals.holders.get(queue).filter_map(|id| self.with_id(id))
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = (WorkloadId, &WorkloadEntry)> {
        self.totals.holders.values().filter_map(|id| self.with_id(id))
    }

    fn with_id(&self, id: &WorkloadId) -> Option<(WorkloadId, &WorkloadEntry)> {
        Some((*id, self.get(*id)?))
    }

    /// Stores a new Workload or a new version of one. A namesake must be removed first.
    pub(crate) fn insert(&mut self, mut entry: WorkloadEntry, reclaims: bool) -> Option<Box<WorkloadEntry>> {
        let id = self.id(&entry.key).or_else(|| self.free.pop()).unwrap_or_else(|| {
            self.slots.push(None);
            WorkloadId(u32::try_from(self.slots.len() - 1).unwrap_or(u32::MAX))
        });
        let old = self.take(id, reclaims);
        if let Some(old) = old.as_ref().filter(|old| old.controller_uid == entry.controller_uid) {
            entry.marks = old.marks;
        } else if let Some(old) = old.as_ref().filter(|_| entry.is_orphan) {
            entry.marks.last_pod_version = old.marks.last_pod_version;
        }
        entry.shapes = self.shapes.share(entry.shapes);
        entry.status = self.statuses.share(entry.status);
        self.ids.insert(entry.key.clone(), id);
        let has_successor = self.by_predecessor.get(&entry.key).next().is_some();
        let own = (has_successor || entry.is_variant()).then(|| entry.key.clone());
        let variants = self.variant_keys(&entry);
        let replaced = [Some(&entry), old.as_deref()].map(|it| it?.details().replaces.clone());
        self.put(id, Box::new(entry), reclaims);
        replaced
            .into_iter()
            .chain([own])
            .flatten()
            .chain(variants)
            .for_each(|key| self.review_succession(&key, reclaims));
        old
    }

    pub(crate) fn remove(&mut self, key: &Key, reclaims: bool) -> Option<(WorkloadId, Box<WorkloadEntry>)> {
        let id = self.ids.remove(key)?;
        self.free.push(id);
        let entry = self.take(id, reclaims)?;
        let variants = self.variant_keys(&entry);
        entry
            .details()
            .replaces
            .iter()
            .chain(&variants)
            .for_each(|key| self.review_succession(key, reclaims));
        Some((id, entry))
    }

    /// Gives it another status, as a new version that differed in nothing else would.
    pub(crate) fn restate(&mut self, id: WorkloadId, status: WorkloadStatus, reclaims: bool) {
        if let Some(mut entry) = self.take(id, reclaims) {
            entry.status = std::sync::Arc::new(status);
            self.put(id, entry, reclaims);
        }
    }

    pub(super) fn set_awaits(&mut self, id: WorkloadId, message: SmolStr, reclaims: bool) {
        if let Some(mut entry) = self.take(id, reclaims) {
            entry.set_awaits(message);
            self.put(id, entry, reclaims);
        }
    }

    /// Returns an id for a Workload that exists only in a copy of the engine.
    pub(crate) fn unused_id(&self) -> WorkloadId {
        WorkloadId(u32::try_from(self.slots.len()).unwrap_or(u32::MAX))
    }

    fn variant_keys(&self, parent: &WorkloadEntry) -> Vec<Key> {
        self.variants_of(parent).map(|(_, variant)| variant.key.clone()).collect()
    }

    /// A chain is charged once: a slice stops counting in the very step in which its successor starts to. So
    /// does a variant when its parent takes over, or will have no use for it.
    fn review_succession(&mut self, key: &Key, reclaims: bool) {
        let Some((id, slice)) = self.find(key) else { return };
        // Slices that are orphaned, one after the other, have only their chain left in common.
        let orphans = || self.in_chain(&slice.known_as()).filter(|(_, it)| it.is_orphan || slice.is_orphan);
        let siblings = || self.successors_of(slice).chain(orphans());
        let superseded = slice.reservation().is_some()
            && match slice.is_variant() {
                true => self.parent_of(slice).is_none_or(|(_, it)| it.is_finished() || it.runs_on(slice)),
                false => siblings()
                    .any(|(_, it)| it.details().replaces.as_ref() == Some(key) && it.reservation().is_some()),
            };
        if superseded != slice.superseded
            && let Some(mut slice) = self.take(id, reclaims)
        {
            slice.superseded = superseded;
            self.put(id, slice, reclaims);
        }
    }

    /// Gives each Workload its job, after described kinds have come or gone.
    pub(crate) fn link_described(&mut self, sources: &[Source], reclaims: bool) {
        let job = |it: &WorkloadEntry| Some(job_named(it.custom_owner.as_ref()?, &it.key, sources));
        let links: Vec<_> = self.all().filter_map(|(id, workload)| Some((id, job(workload)?))).collect();
        for (id, job) in links {
            if let Some(mut workload) = self.take(id, reclaims) {
                workload.job = job;
                self.put(id, workload, reclaims);
            }
        }
    }

    fn put(&mut self, id: WorkloadId, entry: Box<WorkloadEntry>, reclaims: bool) {
        self.link(id, &entry, true, reclaims);
        if let Some(slot) = self.slots.get_mut(id.0 as usize) {
            *slot = Some(entry);
        }
    }

    fn take(&mut self, id: WorkloadId, reclaims: bool) -> Option<Box<WorkloadEntry>> {
        let entry = self.slots.get_mut(id.0 as usize)?.take()?;
        self.link(id, &entry, false, reclaims);
        Some(entry)
    }

    fn link(&mut self, id: WorkloadId, entry: &WorkloadEntry, present: bool, reclaims: bool) {
        if let Some(uid) = &entry.controller_uid {
            self.by_controller.set(uid, id, present);
        }
        let details = entry.details();
        if let Some((_, uid)) = &details.serving {
            self.by_serving_workload.set(&(uid.clone(), details.group_index), id, present);
        }
        if let Some(first) = &details.chain {
            self.by_chain.set(&entry.key.sibling(first), id, present);
        }
        if let Some(earlier) = &details.replaces {
            self.by_predecessor.set(earlier, id, present);
        }
        let waits = entry.reservation().is_none() && !entry.is_finished();
        for template in entry.shapes.iter().filter(|_| waits).flat_map(PodSetShape::claim_templates) {
            self.by_claim_template.set(&entry.key.sibling(template), id, present);
        }
        self.by_local_queue.set(&entry.local_queue, id, present);
        self.totals.count(id, entry, present, reclaims);
    }
}
