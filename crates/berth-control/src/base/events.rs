//! Kubernetes Events, waiting for their turn to be written.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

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
/// A series ends after this long without a repeat, as in Kubernetes' own clients.
const SERIES_GAP: Duration = Duration::from_mins(6);
/// A repeat of an Event that so many others have followed begins a new series.
const MOST_SERIES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    series_key: u64,
    /// Holds the count and the time of the last repeat, as of when it was sent.
    repeats: Option<(u32, Timestamp)>,
    attempts: u8,
}

/// The times that one object was told the same thing. They are stored as one Event.
struct Series {
    first: Timestamp,
    last: Timestamp,
    count: u32,
    /// A record waits that will carry the count, so a repeat needs none of its own.
    is_queued: bool,
}

pub(crate) struct Outbox {
    instance: SmolStr,
    records: VecDeque<Record>,
    /// The key is a hash of the object's UID and the Event, so that no note is kept once it is sent.
    series: BTreeMap<u64, Series>,
    /// Holds those keys, oldest first.
    series_order: VecDeque<u64>,
    last_time: Timestamp,
}

impl Outbox {
    pub(crate) fn new(instance: &str) -> Self {
        Self {
            instance: shortened(instance, 128),
            records: VecDeque::new(),
            series: BTreeMap::new(),
            series_order: VecDeque::new(),
            last_time: Timestamp::MIN,
        }
    }

    pub(crate) fn push(&mut self, about: Target, uid: SmolStr, event: Event, now: Timestamp) {
        tracing::debug!(kind = %about.source.resource().kind, object = %about.key, reason = %event.reason, "{}", event.note);
        let mut hasher = DefaultHasher::new();
        (&uid, &event).hash(&mut hasher);
        let series_key = hasher.finish();
        let series = self.count(series_key, now);
        let (time, was_queued) = (series.first, std::mem::replace(&mut series.is_queued, true));
        if was_queued {
            return;
        }
        if self.records.len() >= CAPACITY {
            self.take_first();
        }
        self.records.push_back(Record { about, uid, event, time, series_key, repeats: None, attempts: 0 });
    }

    fn count(&mut self, key: u64, now: Timestamp) -> &mut Series {
        self.last_time = now.max(later(self.last_time, Duration::from_micros(1)));
        if !self.series.contains_key(&key) {
            if let Some(oldest) =
                (self.series.len() >= MOST_SERIES).then(|| self.series_order.pop_front()).flatten()
            {
                self.series.remove(&oldest);
            }
            self.series_order.push_back(key);
        }
        let fresh = || Series { first: self.last_time, last: self.last_time, count: 0, is_queued: false };
        let series = self.series.entry(key).or_insert_with(fresh);
        if later(series.last, SERIES_GAP) < now {
            *series = fresh();
        }
        (series.last, series.count) = (self.last_time, series.count.saturating_add(1));
        series
    }

    fn take_first(&mut self) -> Option<Record> {
        let mut record = self.records.pop_front()?;
        if let Some(series) = self.series.get_mut(&record.series_key).filter(|it| it.first == record.time) {
            series.is_queued = false;
            record.repeats = (series.count > 1).then_some((series.count, series.last));
        }
        Some(record)
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<(Record, Request)> {
        let record = self.take_first()?;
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
        let Record { about, uid, event, time, repeats, .. } = record;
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
        let mut body = json!({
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
        let Some((count, last)) = repeats else { return Request::new(Verb::Create, &EVENT, &key, body) };
        body["series"] = json!({"count": count, "lastObservedTime": format!("{last:.6}")});
        // An apply also creates the Event, if the first write was lost or has not landed yet.
        Request::new(Verb::Apply(berth_api::keys::WORKLOAD_CONTROLLER), &EVENT, &key, body)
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
        for reason in ["QuotaReserved", "Admitted"] {
            outbox.push(about.clone(), "uid".into(), Event::normal(reason, ""), Timestamp::UNIX_EPOCH);
        }
        let [first, second] = [(); 2].map(|()| outbox.pop().unwrap().1.key);
        assert_ne!(first, second);
        assert_eq!(berth_api::names::dns_subdomain(first.name()), Ok(()));
    }

    /// Pushes each UID and note at that second, and returns the name and the count of each write.
    fn writes(outbox: &mut Outbox, second: i64, events: &[(&str, &str)]) -> Vec<(Key, Option<u64>)> {
        let (about, now) =
            (Source::Workload.at(&Key::new("team", "w")), Timestamp::from_second(second).unwrap());
        for (uid, note) in events {
            outbox.push(about.clone(), (*uid).into(), Event::warning("Pending", note), now);
        }
        std::iter::from_fn(|| outbox.pop())
            .map(|(_, it)| (it.key, it.body["series"]["count"].as_u64()))
            .collect()
    }

    #[test]
    fn repeats_are_counted_in_one_event_until_they_pause() {
        let (outbox, same) = (&mut Outbox::new("replica"), ("uid", "full"));
        let (name, count) = writes(outbox, 0, &[same]).remove(0);
        assert_eq!(count, None);
        assert_eq!(writes(outbox, 300, &[same, same]), [(name.clone(), Some(3))]);
        assert_eq!(writes(outbox, 600, &[same]), [(name.clone(), Some(4))]);
        for (second, event) in [(600, ("uid", "stopped")), (600, ("namesake", "full")), (1000, same)] {
            let (other, count) = writes(outbox, second, &[event]).remove(0);
            assert!(other != name && count.is_none(), "{event:?} at {second}");
        }
    }

    #[test]
    fn only_the_latest_series_are_remembered() {
        let (outbox, notes) = (&mut Outbox::new("replica"), (0..=MOST_SERIES).map(|it| it.to_string()));
        notes.for_each(|note| assert_eq!(writes(outbox, 0, &[("uid", &note)]).len(), 1));
        assert_eq!(writes(outbox, 0, &[("uid", "1")])[0].1, Some(2));
        assert_eq!(writes(outbox, 0, &[("uid", "0")])[0].1, None);
    }
}
