//! Takes objects into the index, and marks what depends on them for another look.

mod ambient;
mod jobs;
mod kinds;
mod pods;
mod queues;
mod work;

use berth_api::WithoutManagedFields;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::{SmolStr, documents};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::control::Control;
use crate::source::{Change, Source, Target};
use crate::topology::Survey;
use crate::versions::{Stamp, Versions};

/// Enough of an object to tell whether it is news.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub(crate) metadata: HeadMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeadMetadata {
    namespace: SmolStr,
    name: SmolStr,
    pub(crate) uid: SmolStr,
    resource_version: SmolStr,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    pub(crate) deletion_grace_period_seconds: Option<i64>,
    pub(crate) finalizers: Option<Vec<IgnoredAny>>,
}

impl Head {
    pub(crate) fn read(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            uid: self.metadata.uid.clone(),
            version: self.metadata.resource_version.parse().unwrap_or_default(),
        }
    }
}

/// An object's JSON, with where and which it is.
pub(crate) struct Arrival<'a> {
    pub(crate) target: &'a Target,
    pub(crate) uid: &'a SmolStr,
    pub(crate) json: &'a [u8],
    pub(crate) now: Timestamp,
}

impl Arrival<'_> {
    /// The slow way is only for finding the field to blame.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, FieldError> {
        serde_json::from_slice(self.json).or_else(|_| documents::decode(&self.value()?))
    }

    pub(crate) fn value(&self) -> Result<Value, FieldError> {
        let read = serde_json::from_slice(self.json).map(|WithoutManagedFields(object)| object);
        read.map_err(|error| FieldError::malformed("object", error.to_string()))
    }

    /// An object whose spec makes no sense still has a status, in which to say so.
    fn decode_or_blame<T: DeserializeOwned>(&self) -> Result<(T, Option<FieldError>), FieldError> {
        self.decode().map(|object| (object, None)).or_else(|fault| {
            let mut value = self.value()?;
            value.as_object_mut().and_then(|fields| fields.remove("spec"));
            Ok((documents::decode(&value)?, Some(fault)))
        })
    }
}

impl Control {
    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        let ends_survey = self.follow_survey(source, &change);
        let Some(versions) = self.versions.get_mut(&source) else { return };
        let was_loaded = versions.loaded;
        let ends_list = matches!(change, Change::ListEnded { .. } | Change::Unavailable);
        match &change {
            Change::ListBegan => versions.begin_list(),
            Change::ListEnded { version } => {
                versions.end_list(*version).iter().for_each(|key| self.discard(&source.at(key), now));
                if source == Source::KindDescription {
                    self.drop_unlisted_descriptions(now);
                }
            }
            Change::Unavailable => {
                versions.abandon().iter().for_each(|key| self.forget(&source.at(key), now))
            }
            Change::Stored(json) => {
                let Some((key, stamp)) = identify(versions, source, json.as_ref()) else { return };
                let before = versions.get(&key).map(|stamp| stamp.uid.clone());
                let (is_news, target) = (versions.watched(&key, &stamp), source.at(&key));
                let arrival = Arrival { target: &target, uid: &stamp.uid, json: json.as_ref(), now };
                if is_news {
                    self.replace(&arrival, before);
                } else if self.stamp(&target) == Some(&stamp) && self.is_misread(&arrival) {
                    self.reread_job(&arrival);
                } else if source == Source::Pod
                    && self.index.sites.survey == Survey::ListingPods
                    && self.stamp(&target) == Some(&stamp)
                    && let Err(fault) = self.survey_pod(&arrival)
                {
                    report_unreadable(&target, &fault);
                }
            }
            Change::Deleted(json) => {
                let Some((key, stamp)) = identify(versions, source, json.as_ref()) else { return };
                if versions.deleted(&key, &stamp) {
                    self.note_last_pod_version(&stamp);
                    self.discard(&source.at(&key), now);
                }
            }
        }
        self.time_watch(source, now);
        self.follow_watch(source, &change, now);
        if (!was_loaded && self.is_loaded()) || (ends_survey && self.is_current()) {
            self.start_afresh();
        }
        if ends_list {
            self.review_provisioning();
        }
        if ends_list && source == Source::UsageLedger {
            self.open_all_books();
        }
    }

    /// A reply goes straight into the index, so that the next step need not wait for the watch.
    pub(crate) fn take_reply(&mut self, target: &Target, head: &Head, json: &[u8], now: Timestamp) {
        let Some(versions) = self.versions.get_mut(&target.source) else { return };
        let (stamp, before) = (head.stamp(), versions.get(&target.key).cloned());
        if versions.replied(&target.key, &stamp) {
            self.replace(&Arrival { target, uid: &stamp.uid, json, now }, before.map(|stamp| stamp.uid));
        } else if before.as_ref() == Some(&stamp) {
            let supply =
                if target.source == Source::Pod { Self::supply_pod_draft } else { Self::supply_draft };
            let arrival = Arrival { target, uid: &stamp.uid, json, now };
            supply(self, &arrival);
            self.keep_original(target, Some(&arrival));
        }
    }

    pub(crate) fn take_absence(&mut self, target: &Target, uid: &str, now: Timestamp) {
        if self.versions.get_mut(&target.source).is_some_and(|versions| versions.missed(&target.key, uid)) {
            self.discard(target, now);
        }
    }

    /// `before` is the UID of what the index had under that name.
    fn replace(&mut self, arrival: &Arrival, before: Option<SmolStr>) {
        if before.is_some_and(|uid| uid != *arrival.uid) {
            self.discard(arrival.target, arrival.now);
        }
        if let Err(fault) = self.store(arrival) {
            report_unreadable(arrival.target, &fault);
        }
    }

    /// After an error the index has what could be read of the object, or else its last readable version.
    pub(crate) fn store(&mut self, arrival: &Arrival) -> Result<(), FieldError> {
        self.touch(arrival.target.clone());
        self.follow_for_recovery(arrival.target, Some(arrival));
        let (key, mut fault) = (&arrival.target.key, None);
        if let Some(companion) = arrival.target.source.companion() {
            self.set_companion((companion, key.clone()), Some(&arrival.value()?), arrival.now);
        }
        match arrival.target.source {
            Source::KindDescription => self.set_description(arrival)?,
            Source::Namespace => self.set_namespace(key, Some(arrival.decode()?)),
            Source::LimitRange => self.set_limit_range(key, Some(arrival.decode()?)),
            Source::RuntimeClass => self.set_runtime_class(key, Some(arrival.decode()?)),
            Source::PriorityClass => self.set_pod_class(key, Some(arrival.decode()?)),
            Source::WorkloadPriorityClass => self.set_workload_class(key, Some(arrival.decode()?)),
            Source::Topology => self.set_topology(key, Some(arrival.decode()?)),
            Source::Flavor => self.set_flavor(key, Some(arrival.decode()?)),
            Source::AdmissionCheck => self.set_check(key, Some(arrival.decode()?)),
            Source::Cohort => self.set_cohort(key, Some(arrival.decode()?)),
            Source::LocalQueue => self.set_local_queue(key, Some(arrival.decode()?)),
            Source::ClusterQueue => {
                let queue;
                (queue, fault) = arrival.decode_or_blame()?;
                self.set_cluster_queue(key, Some((queue, fault.as_ref())));
            }
            Source::Workload => {
                let workload;
                (workload, fault) = arrival.decode_or_blame()?;
                self.set_workload(arrival, workload, fault.as_ref());
            }
            Source::Devices(kind) => self.set_device_object(kind, key, Some(arrival))?,
            Source::Provisioning(_) => self.set_provisioning(arrival)?,
            Source::MultiKueue(part) => self.set_fleet_object(part, key, Some(arrival))?,
            Source::Companion(_) => {}
            Source::Job(_) => self.set_job(arrival)?,
            Source::Server(kind) => self.set_server(arrival, kind)?,
            Source::Pod => {
                fault = self.survey_pod(arrival).err();
                self.set_pod(arrival)?;
            }
            Source::Node => {
                self.follow_node(key, true, arrival.now);
                if self.needs_whole_nodes() {
                    self.set_node(key, Some(arrival.decode()?));
                }
            }
            Source::UsageLedger => self.set_ledger(key, Some(arrival))?,
            Source::LiveSettings => self.set_live_settings(arrival),
        }
        self.follow_rules(arrival.target);
        self.review_series(arrival.target);
        self.follow_for_provisioning(arrival.target);
        self.follow_for_dispatch(arrival.target, Some(arrival));
        fault.map_or(Ok(()), Err)
    }

    /// Like [`Self::discard`], for an object that may well still exist.
    fn forget(&mut self, target: &Target, now: Timestamp) {
        self.forget_job(target);
        self.discard(target, now);
    }

    fn discard(&mut self, target: &Target, now: Timestamp) {
        self.touch(target.clone());
        self.follow_for_recovery(target, None);
        let key = &target.key;
        if let Some(companion) = target.source.companion() {
            self.set_companion((companion, key.clone()), None, now);
        }
        match target.source {
            Source::KindDescription => self.remove_description(key, now),
            Source::Namespace => self.set_namespace(key, None),
            Source::LimitRange => self.set_limit_range(key, None),
            Source::RuntimeClass => self.set_runtime_class(key, None),
            Source::PriorityClass => self.set_pod_class(key, None),
            Source::WorkloadPriorityClass => self.set_workload_class(key, None),
            Source::Topology => self.set_topology(key, None),
            Source::Flavor => self.set_flavor(key, None),
            Source::AdmissionCheck => self.set_check(key, None),
            Source::Cohort => self.set_cohort(key, None),
            Source::LocalQueue => self.set_local_queue(key, None),
            Source::ClusterQueue => self.set_cluster_queue(key, None),
            Source::Workload => self.remove_workload(key, now),
            Source::Devices(kind) => drop(self.set_device_object(kind, key, None)),
            Source::Provisioning(_) => self.remove_provisioning(target),
            Source::MultiKueue(part) => drop(self.set_fleet_object(part, key, None)),
            Source::Companion(_) => {}
            Source::Job(_) => self.remove_job(target),
            Source::Server(_) => self.replace_server(target, None),
            Source::Pod => {
                self.unsurvey_pod(key);
                self.unfollow_pod(key);
                self.remove_pod(key);
            }
            Source::Node => {
                self.follow_node(key, false, now);
                self.set_node(key, None);
            }
            Source::UsageLedger => drop(self.set_ledger(key, None)),
            Source::LiveSettings => self.index.live_settings = None,
        }
        self.follow_rules(target);
        self.review_series(target);
        self.follow_for_provisioning(target);
        self.follow_for_dispatch(target, None);
    }

    /// While lists are loading nothing is marked: [`Self::start_afresh`] then marks everything.
    pub(crate) fn touch(&mut self, target: Target) {
        if self.is_current() {
            self.agenda.touch(target);
        }
    }

    /// The index has just become complete.
    pub(crate) fn start_afresh(&mut self) {
        for key in self.index.local_queues.keys() {
            self.scheduler.sync_usage(key, false, &self.index);
        }

        self.reassess_queues(|_| true);
        self.open_all_books();
        self.index.pods.crew_ids().for_each(|crew| self.agenda.touch(crew.target()));
        self.index.sites.workloads_with_pods().for_each(|it| self.agenda.touch(Source::Workload.at(it)));
        for (source, versions) in &self.versions {
            versions.keys().for_each(|key| self.agenda.touch(source.at(key)));
        }
    }
}

pub(crate) fn report_unreadable(Target { source, key }: &Target, fault: &FieldError) {
    tracing::error!(kind = %source.resource().kind, object = %key, %fault, "cannot read a stored object");
}

pub(crate) fn identify(versions: &Versions, source: Source, json: &[u8]) -> Option<(Key, Stamp)> {
    let head = Head::read(json)
        .inspect_err(
            |error| tracing::error!(kind = %source.resource().kind, %error, "a watch sent no object"),
        )
        .ok()?;
    Some((versions.shared(Key::new(&head.metadata.namespace, &head.metadata.name)), head.stamp()))
}

/// Stores or removes a value, and returns the one before.
pub(crate) fn put<K: Ord, V>(
    map: &mut std::collections::BTreeMap<K, V>,
    key: K,
    value: Option<V>,
) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
