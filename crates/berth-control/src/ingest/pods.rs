//! Pods, and the StatefulSets and LeaderWorkerSets that have theirs gated.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_jobs::pods::{Membership, Pod, Server, ServingKind, draft_for_pod, draft_for_server};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Arrival, put};
use crate::control::{Control, Mode};
use crate::index::{CrewId, Draft, PodEntry, Sent, ServerEntry};
use crate::reconcile::Duty;
use crate::source::{Source, Target};

#[derive(Deserialize)]
struct Metadata {
    metadata: ObjectMeta,
}

pub(super) fn kept(draft: Result<Workload, FieldError>, object: &Value) -> Result<Arc<Draft>, SmolStr> {
    draft.map(|workload| Arc::new(Draft::new(&workload, object))).map_err(|fault| fault.to_string().into())
}

impl Control {
    pub(super) fn set_pod(&mut self, arrival: &Arrival) -> Result<(), FieldError> {
        let key = &arrival.target.key;
        let Metadata { metadata } = arrival.decode()?;
        self.follow_pod(arrival, &metadata)?;
        let Some(membership) = Pod::membership(&metadata, &self.settings) else {
            self.remove_pod(key);
            return Ok(());
        };
        let object = arrival.value()?;
        let pod = Pod::read(&object, membership, &self.settings)?;
        let has_workload =
            self.index.pods.crew(&CrewId::of(key, &pod)).is_some_and(|it| it.report.workload.is_some());
        let may_found = matches!(pod.membership, Membership::Alone | Membership::Group(_))
            && pod.prebuilt_workload.is_empty()
            && matches!(self.mode, Mode::Leading | Mode::Offline);
        let draft =
            (may_found && !has_workload).then(|| kept(draft_for_pod(&object, &self.settings), &object));
        if self.index.pods.get(key).is_some_and(|(_, before)| before.pod.gated && !pod.gated) {
            self.count_ungating(key, arrival.now);
        }
        self.touch_crew_of(key);
        let entry = PodEntry { uid: arrival.uid.clone(), pod, draft, sent: Sent::Nothing, duty: Duty::None };
        self.index.pods.insert(key, entry);
        self.touch_crew_of(key);
        Ok(())
    }

    /// For a pod that was read again only because its draft is needed.
    pub(super) fn supply_pod_draft(&mut self, arrival: &Arrival) {
        if let (Some(entry), Ok(object)) = (self.index.pods.get_mut(&arrival.target.key), arrival.value()) {
            entry.draft = Some(kept(draft_for_pod(&object, &self.settings), &object));
        }
    }

    pub(super) fn remove_pod(&mut self, key: &Key) {
        self.touch_crew_of(key);
        let Some(before) = self.index.pods.remove(key) else { return };
        self.mark_orphans(&before.uid);
    }

    pub(crate) fn touch_crew_of(&mut self, key: &Key) {
        let (Some(id), Some((crew, entry)), true) =
            (self.index.pods.home(key), self.index.pods.get(key), self.is_current())
        else {
            return;
        };
        let workloads = &self.index.workloads;
        let own = workloads.controlled_by(&entry.uid).map(|(_, workload)| workload);
        let served = crew.report.workload.and_then(|id| workloads.get(id));
        own.chain(served)
            .map(|workload| workload.target())
            .chain([id.target()])
            .for_each(|it| self.agenda.touch(it));
    }

    pub(super) fn set_server(&mut self, arrival: &Arrival, kind: ServingKind) -> Result<(), FieldError> {
        let object = arrival.value()?;
        let entry = Server::read(kind, &object, &self.settings)?.map(|server| ServerEntry {
            target: arrival.target.clone(),
            uid: arrival.uid.clone(),
            server,
            draft: kept(draft_for_server(kind, &object, &self.settings), &object),
        });
        self.replace_server(arrival.target, entry);
        Ok(())
    }

    pub(super) fn replace_server(&mut self, target: &Target, entry: Option<ServerEntry>) {
        let uid = entry.as_ref().map(|entry| entry.uid.clone());
        let before = put(&mut self.index.servers, target.clone(), entry);
        // Pods that wait to join a namesake's group keep their duty, so nothing else would mark them.
        if before.as_ref().is_some_and(|before| Some(&before.uid) != uid.as_ref()) && self.is_current() {
            let recruits = self.index.pods.crew(&CrewId::Recruits(target.clone()));
            for key in recruits.into_iter().flat_map(|crew| crew.pods.keys()) {
                self.agenda.touch(Source::Pod.at(key));
            }
        }
        if let Some(uid) = uid.or(before.map(|before| before.uid)).filter(|_| self.is_current()) {
            self.index.workloads.serving(&uid).for_each(|(_, workload)| self.agenda.touch(workload.target()));
        }
    }

    /// Whether the pods and servers of a namespace are ours has changed.
    pub(super) fn touch_pods_in(&mut self, namespace: &str) {
        let servers = self.index.servers.keys().filter(|server| server.key.namespace() == namespace).cloned();
        servers
            .chain(self.index.pods.homes_in(namespace).map(CrewId::target))
            .for_each(|it| self.agenda.touch(it));
    }

    /// Works out anew what the pods around this object must do, and marks those for which that has changed.
    pub(crate) fn muster_around(&mut self, target: &Target, now: Timestamp) {
        let (pods, key) = (&self.index.pods, &target.key);
        if pods.crew_ids().next().is_none() {
            return;
        }
        let mut ids = match target.source {
            Source::Pod => vec![CrewId::Alone(key.clone())],
            Source::Server(_) => vec![CrewId::Recruits(target.clone())],
            Source::Workload => vec![CrewId::Group(key.clone()), CrewId::Chain(key.clone())],
            _ => return,
        };
        if let Some((_, workload)) =
            self.index.workloads.find(key).filter(|_| target.source == Source::Workload)
        {
            ids.extend(pods.suitors(workload).into_iter().filter(|id| id.target() != *target));
        }
        ids.iter().for_each(|id| self.muster(id, target, now));
    }

    fn muster(&mut self, id: &CrewId, looked_at: &Target, now: Timestamp) {
        let Some((report, duties)) = self.index.pods.crew(id).map(|crew| self.cluster(now).muster(id, crew))
        else {
            return;
        };
        let Some(crew) = self.index.pods.crew_mut(id) else { return };
        let mut affected = Vec::new();
        for ((key, entry), duty) in crew.pods.iter_mut().zip(duties) {
            // The Workload that it is to create depends on all the others.
            if std::mem::replace(&mut entry.duty, duty) != duty || duty == Duty::Found {
                affected.push(Source::Pod.at(key));
            }
            entry.draft.take_if(|_| report.workload.is_some());
        }
        if crew.report != report {
            let workloads = [crew.report.workload, report.workload].into_iter().flatten();
            affected.extend(workloads.filter_map(|id| Some(self.index.workloads.get(id)?.target())));
            // Its own look sets its timer.
            affected.push(id.target());
            crew.report = report;
        }
        affected
            .into_iter()
            .filter(|target| target != looked_at)
            .for_each(|target| self.agenda.touch(target));
    }
}
