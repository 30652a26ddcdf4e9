//! This module adds the settings for each user, and a database for the history that fails while faults are injected.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use berth_api::SmolStr;
use berth_api::config::Settings;
use berth_api::history::{Batch, Gap, JobRecord, Progress};
use berth_embedded::Embedded;
use berth_testbed::fixtures::With;
use tokio::time::Instant;

use super::Setup;
use crate::journal::SharedJournal;
use crate::random::Random;

/// It keeps in memory what the real ones keep in tables.
#[derive(Default)]
pub(crate) struct Database {
    records: BTreeMap<SmolStr, JobRecord>,
    gaps: Vec<Gap>,
    progress: Option<Progress>,
    down_until: Option<Instant>,
}

impl Database {
    pub(crate) fn records(&self) -> impl Iterator<Item = &JobRecord> {
        self.records.values()
    }

    /// Returns true if a gap touches those seconds.
    pub(crate) fn has_gap(&self, from: i64, until: i64) -> bool {
        self.gaps.iter().any(|gap| gap.from.0.as_second() <= until && from <= gap.until.0.as_second())
    }

    /// Returns the core-seconds of the runs that have ended in a LocalQueue.
    pub(crate) fn core_seconds(&self, queue: &str) -> i64 {
        let runs = self.records().flat_map(|it| &it.runs).filter(|run| run.local_queue == queue);
        let hours: f64 = runs.filter_map(|run| run.resource_hours.get("cpu")).sum();
        format!("{:.0}", hours.abs() * 3600.0).parse().unwrap_or(i64::MAX)
    }

    fn store(&mut self, batch: &Batch) {
        for record in &batch.records {
            self.records.entry(record.uid.clone()).or_insert_with(|| record.clone()).merge(record.clone());
        }
        let is_gone = |uid| batch.existing.as_ref().is_some_and(|it| !it.contains(uid));
        for (_, record) in self.records.iter_mut().filter(|(uid, it)| it.is_open() && is_gone(*uid)) {
            record.give_up(self.progress.map_or(batch.at, |it| it.complete_until));
        }
        self.gaps.extend(batch.gaps(self.progress));
        self.progress = Some(batch.progress(self.progress));
    }
}

/// Has the cluster's managers record into the journal's database.
pub(crate) fn record(
    cluster: Embedded,
    settings: &mut Settings,
    journal: &SharedJournal,
    random: Random,
) -> Embedded {
    settings.extras.records_history = true;
    settings.extras.trusted_submitters = vec![berth_sandbox::USER.to_owned()];
    let (journal, random) = (journal.clone(), Mutex::new(random));
    cluster.recording(Arc::new(move |batch| {
        let (mut journal, mut random) =
            (journal.lock(), random.lock().unwrap_or_else(PoisonError::into_inner));
        let has_faults = journal.injects_faults;
        if has_faults && random.percent(8) {
            journal.database.down_until = Some(Instant::now() + random.millis(500..=20_000));
        }
        let is_down = has_faults && journal.database.down_until.is_some_and(|end| Instant::now() < end);
        let loses_reply = has_faults && random.percent(15);
        if !is_down {
            journal.database.store(&batch);
            journal.note(format_args!("history: {}", serde_json::json!(batch.records)));
        }
        let has_gap = !journal.database.gaps.is_empty();
        let fault = [(is_down, "history: the database was down"), (loses_reply, "history: a reply was lost")]
            .into_iter()
            .find_map(|(happens, what)| happens.then_some(what));
        fault.into_iter().chain(has_gap.then_some("history: a gap")).for_each(|what| journal.count(what));
        Box::pin(std::future::ready(fault.map_or(Ok(()), |what| Err(what.to_owned()))))
    }))
}

impl Setup {
    pub(super) fn add_users(&mut self, random: &mut Random) {
        let settings = [
            ("max-running-jobs-per-user", "1"),
            ("fair-share-by", "User"),
            ("fair-share-half-life", "1000s"),
        ];
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            for (key, value) in settings.iter().filter(|_| random.percent(40)) {
                *queue = queue.take().annotated(&format!("berth/{key}"), value);
            }
        }
    }
}
