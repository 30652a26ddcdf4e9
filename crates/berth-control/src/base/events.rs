//! Kubernetes Events, waiting for their turn to be written.

use std::collections::VecDeque;

use berth_api::SmolStr;
use berth_api::keys::ADMISSION_MANAGER;
use berth_api::resource::{Key, Resource};
use jiff::Timestamp;
use serde_json::json;
use smol_str::format_smolstr;

use super::reasons::Reason;
use super::request::{Request, Verb};
use super::source::{Source, Target};
use super::work_queue::later;

const EVENT: Resource = Resource::of("events.k8s.io/v1", "Event", "events");
const LONGEST_NOTE: usize = 1024;
/// Beyond this the oldest are dropped: they only inform, and memory must stay bounded.
const CAPACITY: usize = 100_000;
const ATTEMPTS: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) reason: SmolStr,
    pub(crate) note: SmolStr,
    warning: bool,
}

impl Event {
    pub(crate) fn normal(reason: impl Into<SmolStr>, note: impl AsRef<str>) -> Self {
        Self { reason: reason.into(), note: shortened(note.as_ref(), LONGEST_NOTE), warning: false }
    }

    pub(crate) fn warning(reason: impl Into<SmolStr>, note: impl AsRef<str>) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}

/// Cuts `text` to what the API server accepts.
pub(crate) fn shortened(text: &str, limit: usize) -> SmolStr {
    const MARK: &str = " ...";
    match text.len() <= limit {
        true => text.into(),
        false => format_smolstr!("{}{MARK}", &text[..text.floor_char_boundary(limit - MARK.len())]),
    }
}

#[derive(Debug)]
pub(crate) struct Record {
    about: Target,
    uid: SmolStr,
    event: Event,
    /// It is unique among this process's records. It makes the name, so a retry cannot create a second Event.
    time: Timestamp,
    attempts: u8,
}

pub(crate) struct Outbox {
    instance: SmolStr,
    records: VecDeque<Record>,
    last_time: Timestamp,
}

impl Outbox {
    pub(crate) fn new(instance: &str) -> Self {
        Self { instance: shortened(instance, 128), records: VecDeque::new(), last_time: Timestamp::MIN }
    }

    pub(crate) fn push(&mut self, about: Target, uid: SmolStr, event: Event, now: Timestamp) {
        tracing::debug!(kind = %about.source.resource().kind, object = %about.key, reason = %event.reason, "{}", event.note);
        if self.records.len() >= CAPACITY {
            self.records.pop_front();
        }
        self.last_time = now.max(later(self.last_time, std::time::Duration::from_micros(1)));
        self.records.push_back(Record { about, uid, event, time: self.last_time, attempts: 0 });
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<(Record, Request)> {
        let record = self.records.pop_front()?;
        if self.records.is_empty() {
            self.records.shrink_to(64);
        }
        let request = self.request(&record);
        Some((record, request))
    }

    pub(crate) fn retry(&mut self, mut record: Record) {
        record.attempts += 1;
        if record.attempts < ATTEMPTS {
            self.records.push_back(record);
        }
    }

    fn request(&self, record: &Record) -> Request {
        let Record { about, uid, event, time, .. } = record;
        let (resource, name) = (about.source.resource(), about.key.name());
        let stem = name[..name.floor_char_boundary(230)].trim_end_matches(['.', '-']);
        let namespace = if about.source.is_namespaced() { about.key.namespace() } else { "default" };
        let key = Key::new(namespace, &format!("{stem}.{:x}", time.as_nanosecond()));
        let controller = match (about.source, event.reason.as_str()) {
            (Source::Job(id), _) => format!("{}-kueue-controller", id.framework()),
            (Source::Serving(kind), _) => format!("{}-kueue-controller", kind.framework()),
            (Source::Pod, _) => "pod-kueue-controller".to_owned(),
            (_, "QuotaReserved" | "Admitted" | "Preempted" | "PreemptedWorkload") => {
                ADMISSION_MANAGER.to_owned()
            }
            (Source::Workload, reason) if Reason::is_verdict(reason) => ADMISSION_MANAGER.to_owned(),
            (_, "AdmissionCheckUpdated" | "ProvisioningRequestCreated" | "FailedCreate") => {
                "kueue-provisioning-request-controller".to_owned()
            }
            _ => berth_api::keys::WORKLOAD_CONTROLLER.to_owned(),
        };
        let body = json!({
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": {"namespace": key.namespace(), "name": key.name()},
            "eventTime": format!("{time:.6}"),
            "reportingController": controller,
            "reportingInstance": self.instance,
            "action": event.reason,
            "reason": event.reason,
            "note": event.note,
            "type": if event.warning { "Warning" } else { "Normal" },
            "regarding": {
                "apiVersion": resource.api_version, "kind": resource.kind,
                "namespace": about.key.namespace(), "name": name, "uid": uid,
            },
        });
        Request::new(Verb::Create, &EVENT, &key, body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shortened(&"é".repeat(10), 11), "ééé ...");
        assert_eq!(shortened("short", 11), "short");
    }

    #[test]
    fn events_of_one_instant_about_the_longest_name_get_valid_distinct_names() {
        let mut outbox = Outbox::new("replica");
        let about = Source::Workload.at(&Key::new("team", &"a.".repeat(127)[..253]));
        for _ in 0..2 {
            outbox.push(about.clone(), "uid".into(), Event::normal("Admitted", ""), Timestamp::UNIX_EPOCH);
        }
        let [first, second] = [(); 2].map(|()| outbox.pop().unwrap().1.key);
        assert_ne!(first, second);
        assert_eq!(berth_api::names::dns_subdomain(first.name()), Ok(()));
    }
}
