//! Pods, and the StatefulSets and LeaderWorkerSets that have theirs gated.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_jobs::pods::{Membership, Pod, ServingKind, ServingWorkload, draft_for_pod, draft_for_serving};
use serde::Deserialize;
use serde_json::Value;

use crate::base::{Draft, Effects, RawObject, Sent, Source, Target, put};
use crate::store::Store;
use crate::store::group_status::{GroupStatus, PodAction};
use crate::store::pod_groups::{GateRemoval, PodEntry, PodGroupId, ServingEntry};
use crate::store::sources::Mode;

#[derive(Deserialize)]
struct Metadata {
    metadata: ObjectMeta,
}

pub(super) fn kept(draft: Result<Workload, FieldError>, object: &Value) -> Result<Arc<Draft>, SmolStr> {
    draft.map(|workload| Arc::new(Draft::new(&workload, object))).map_err(|fault| fault.to_string().into())
}

impl Store {
    pub(crate) fn set_pod(
        &mut self,
        raw: &RawObject,
        effects: &mut Effects,
    ) -> Result<Option<GateRemoval>, FieldError> {
        let key = &raw.target.key;
        let Metadata { metadata } = raw.decode()?;
        self.follow_pod(raw, &metadata, effects)?;
        let Some(membership) = Pod::membership(&metadata, &self.settings) else {
            self.remove_pod(key, effects);
            return Ok(None);
        };
        let object = raw.value()?;
        let pod = Pod::read(&object, membership, &self.settings)?;
        let has_workload =
            self.pods.pod_group(&PodGroupId::of(key, &pod)).is_some_and(|it| it.status.workload.is_some());
        let may_create = matches!(pod.membership, Membership::Alone | Membership::Group(_))
            && pod.prebuilt_workload.is_empty()
            && matches!(self.mode, Mode::Leading | Mode::Offline);
        let draft =
            (may_create && !has_workload).then(|| kept(draft_for_pod(&object, &self.settings), &object));
        let ungated = self.pods.get(key).filter(|(_, before)| before.pod.gated && !pod.gated);
        let removal = ungated.and_then(|(pod_group, before)| {
            Some(GateRemoval {
                workload: pod_group.status.workload?,
                gate: before.pod.membership.gate(),
                in_group: before.pod.group().is_some(),
            })
        });
        self.enqueue_group_of(key, effects);
        let entry =
            PodEntry { uid: raw.uid.clone(), pod, draft, sent: Sent::Nothing, action: PodAction::None };
        self.pods.insert(key, entry);
        self.enqueue_group_of(key, effects);
        Ok(removal)
    }

    /// Keeps the draft of a pod that was read again only for that.
    pub(crate) fn supply_pod_draft(&mut self, raw: &RawObject) {
        if let (Some(entry), Ok(object)) = (self.pods.get_mut(&raw.target.key), raw.value()) {
            entry.draft = Some(kept(draft_for_pod(&object, &self.settings), &object));
        }
    }

    pub(crate) fn remove_pod(&mut self, key: &Key, effects: &mut Effects) {
        self.enqueue_group_of(key, effects);
        let Some(before) = self.pods.remove(key) else { return };
        self.mark_orphans(&before.uid);
    }

    pub(crate) fn enqueue_group_of(&self, key: &Key, effects: &mut Effects) {
        let (Some(id), Some((pod_group, entry)), true) =
            (self.pods.group_id_of(key), self.pods.get(key), self.is_current())
        else {
            return;
        };
        let workloads = &self.workloads;
        let own = workloads.controlled_by(&entry.uid).map(|(_, workload)| workload);
        let served = pod_group.status.workload.and_then(|id| workloads.get(id));
        own.chain(served)
            .map(|workload| workload.target())
            .chain([id.target()])
            .for_each(|it| effects.enqueue(it));
    }

    pub(crate) fn set_serving_workload(
        &mut self,
        raw: &RawObject,
        kind: ServingKind,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let object = raw.value()?;
        let entry = ServingWorkload::read(kind, &object, &self.settings)?.map(|serving| ServingEntry {
            target: raw.target.clone(),
            uid: raw.uid.clone(),
            created: berth_api::documents::decode(&object["metadata"]["creationTimestamp"])
                .unwrap_or_default(),
            serving,
            draft: kept(draft_for_serving(kind, &object, &self.settings), &object),
        });
        self.replace_serving_workload(raw.target, entry, effects);
        Ok(())
    }

    pub(crate) fn replace_serving_workload(
        &mut self,
        target: &Target,
        entry: Option<ServingEntry>,
        effects: &mut Effects,
    ) {
        let uid = entry.as_ref().map(|entry| entry.uid.clone());
        let before = put(&mut self.serving_workloads, target.clone(), entry);
        // Pods that wait to join the group of an object of the same name keep their action, so nothing else enqueues them.
        if before.as_ref().is_some_and(|before| Some(&before.uid) != uid.as_ref()) && self.is_current() {
            let unassigned = self.pods.pod_group(&PodGroupId::Unassigned(target.clone()));
            for key in unassigned.into_iter().flat_map(|group| group.pods.keys()) {
                effects.enqueue(Source::Pod.at(key));
            }
        }
        // A new one may have adopted pods that still wait for its predecessor's Workload.
        if uid.is_some() && before.as_ref().map(|it| &it.uid) != uid.as_ref() && self.is_current() {
            self.enqueue_pods_without_workload(&target.key, effects);
        }
        if let Some(uid) = uid.or(before.map(|before| before.uid)).filter(|_| self.is_current()) {
            self.workloads.serving(&uid).for_each(|(_, workload)| effects.enqueue(workload.target()));
        }
    }

    fn enqueue_pods_without_workload(&self, owner: &Key, effects: &mut Effects) {
        let mut seen = std::collections::BTreeSet::new();
        let ids = self.pods.groups_in(owner.namespace()).filter(|id| seen.insert(*id));
        for group in ids.filter_map(|id| self.pods.pod_group(id)).filter(|it| it.status.workload.is_none()) {
            if let Some((key, lead)) = group.pods.first_key_value()
                && lead.pod.serving_owner().is_some_and(|(_, name)| name == owner.name())
            {
                self.enqueue_group_of(key, effects);
                group.pods.keys().for_each(|key| effects.enqueue(Source::Pod.at(key)));
            }
        }
    }

    /// Enqueues a namespace's pods and serving workloads, when it has entered or left Berth's scope.
    pub(super) fn enqueue_pods_in(&self, namespace: &str, effects: &mut Effects) {
        let serving_workloads =
            self.serving_workloads.keys().filter(|serving| serving.key.namespace() == namespace).cloned();
        serving_workloads
            .chain(self.pods.groups_in(namespace).map(PodGroupId::target))
            .for_each(|it| effects.enqueue(it));
    }

    /// Stores what an evaluation of the group has found, and enqueues those for whom that is news.
    pub(crate) fn set_group_status(
        &mut self,
        id: &PodGroupId,
        (group_status, actions): (GroupStatus, Vec<PodAction>),
        current: &Target,
        effects: &mut Effects,
    ) {
        let Some(pod_group) = self.pods.pod_group_mut(id) else { return };
        let mut affected = Vec::new();
        for ((key, entry), action) in pod_group.pods.iter_mut().zip(actions) {
            // The Workload that it is to create depends on all the others.
            if std::mem::replace(&mut entry.action, action) != action || action == PodAction::CreateWorkload {
                affected.push(Source::Pod.at(key));
            }
            entry.draft.take_if(|_| group_status.workload.is_some());
        }
        if pod_group.status != group_status {
            let workloads = [pod_group.status.workload, group_status.workload].into_iter().flatten();
            affected.extend(workloads.filter_map(|id| Some(self.workloads.get(id)?.target())));
            // Its own reconcile sets its timer.
            affected.push(id.target());
            pod_group.status = group_status;
        }
        affected.into_iter().filter(|target| target != current).for_each(|target| effects.enqueue(target));
    }

    /// Returns the pod groups that are evaluated when this object is reconciled.
    pub(crate) fn groups_at(&self, target: &Target) -> Vec<PodGroupId> {
        let (pods, key) = (&self.pods, &target.key);
        let mut ids = match target.source {
            _ if pods.pod_group_ids().next().is_none() => return Vec::new(),
            Source::Pod => vec![PodGroupId::Alone(key.clone())],
            Source::Serving(_) => vec![PodGroupId::Unassigned(target.clone())],
            Source::Workload => vec![PodGroupId::Group(key.clone()), PodGroupId::Chain(key.clone())],
            _ => return Vec::new(),
        };
        if let Some((_, workload)) = self.workloads.find(key).filter(|_| target.source == Source::Workload) {
            ids.extend(pods.candidate_groups(workload).into_iter().filter(|id| id.target() != *target));
        }
        ids
    }
}
