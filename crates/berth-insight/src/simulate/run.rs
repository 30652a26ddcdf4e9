//! The clock of one replay: arrivals, ends, and the scheduling of each second.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{ResourceList, SmolStr};
use berth_control::Estimate;
use berth_control::{Step, Submitted};
use jiff::Timestamp;
use serde::Serialize;

use super::errors::Sample;
use super::setup::Setup;
use super::tally::{Outcome, Tally};
use crate::trace::Job;

/// How many records wait for an earlier job to end, so that they can be told in order.
const MAX_HELD_RECORDS: usize = 1 << 15;

/// Times are on the trace's own clock.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobRecord {
    pub name: SmolStr,
    /// All the time that it did not run, also after a preemption; `None` if it never ran to its end.
    pub wait_seconds: Option<i64>,
    pub cluster_queue: SmolStr,
    pub pods: i32,
    pub submit: i64,
    /// Of its last run.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub preemptions: u32,
    pub hit_limit: bool,
}

struct Unfinished {
    number: u64,
    record: JobRecord,
    runtime: i64,
    waited: i64,
    waiting_since: i64,
    usage: ResourceList,
    /// With its start at face value.
    estimate: Option<(Estimate, Option<i64>)>,
}

pub(super) struct Run {
    setup: Setup,
    epoch: i64,
    /// A second that has had its ends, and not yet its scheduling.
    now: Option<i64>,
    arrivals: u64,
    jobs: BTreeMap<Submitted, Unfinished>,
    ends: BTreeSet<(i64, Submitted)>,
    tally: Tally,
    held: BTreeMap<u64, JobRecord>,
    next_to_tell: u64,
    /// The arrivals of this second that are to be estimated.
    sampled: Vec<Submitted>,
    sample: Sample,
}

type Tell<'a> = dyn FnMut(JobRecord) + 'a;

impl Run {
    pub(super) fn new(setup: Setup, epoch: i64) -> Self {
        let tally = Tally::new(setup.replay.quotas(), setup.replay.total_quota());
        let (jobs, ends, held, sampled, sample) = Default::default();
        Self {
            setup,
            epoch,
            now: None,
            arrivals: 0,
            jobs,
            ends,
            tally,
            held,
            next_to_tell: 0,
            sampled,
            sample,
        }
    }

    /// Jobs must come in order of time.
    pub(super) fn arrive(&mut self, job: &Job, tell: &mut Tell) -> Result<(), String> {
        if self.now.is_some_and(|now| job.submit < now) {
            return Err("the file changed while it was being read".to_owned());
        }
        if self.now != Some(job.submit) {
            self.run_until(job.submit, tell);
            self.enter(job.submit, tell);
        }
        let (workload, cluster_queue) =
            self.setup.workload(job, self.arrivals, self.timestamp(job.submit))?;
        let record = JobRecord {
            name: job.name.clone(),
            wait_seconds: None,
            cluster_queue,
            pods: workload.spec.pod_sets.iter().fold(0, |sum, it| sum.saturating_add(it.count)),
            submit: job.submit,
            start: None,
            end: None,
            preemptions: 0,
            hit_limit: false,
        };
        let id = self.setup.replay.submit(workload).ok_or("the job cannot be queued")?;
        self.tally.arrived(&record);
        let (number, usage) = (self.arrivals, ResourceList::new());
        self.jobs.insert(
            id,
            Unfinished {
                number,
                record,
                runtime: job.runtime,
                waited: 0,
                waiting_since: job.submit,
                usage,
                estimate: None,
            },
        );
        self.sampled.extend(self.setup.estimate_every.filter(|every| number % *every == 0).map(|_| id));
        self.arrivals += 1;
        Ok(())
    }

    pub(super) fn end(mut self, tell: &mut Tell) -> Outcome {
        self.run_until(i64::MAX, tell);
        let mut stuck: Vec<_> = std::mem::take(&mut self.jobs).into_iter().collect();
        stuck.sort_by_key(|(_, job)| job.number);
        for (id, job) in stuck {
            self.tally.stuck(&job.record, || self.setup.replay.why_waiting(id).unwrap_or_default());
            self.tell(job.number, job.record, tell);
        }
        let estimates = self.setup.estimate_every.map(|_| self.sample.errors());
        Outcome { estimates, ..self.tally.outcome(self.setup.name) }
    }

    /// Schedules the present second, and each one before `limit` in which a job ends or a rule about time acts.
    fn run_until(&mut self, limit: i64, tell: &mut Tell) {
        while let Some(now) = self.now {
            self.setup.replay.schedule().into_iter().for_each(|step| self.follow(step, now));
            for id in std::mem::take(&mut self.sampled) {
                if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.record.start.is_none()) {
                    job.estimate = self.setup.replay.estimate(id);
                }
            }
            let deadline = self.setup.replay.next_deadline().filter(|_| self.jobs.len() > self.ends.len());
            let deadline = deadline.map(|due| due.as_second() - self.epoch).filter(|due| *due > now);
            match self.ends.first().map(|end| end.0).into_iter().chain(deadline).min() {
                Some(next) if next < limit => self.enter(next, tell),
                _ => return,
            }
        }
    }

    fn enter(&mut self, now: i64, tell: &mut Tell) {
        self.now = Some(now);
        self.tally.pass_time(now);
        self.setup.replay.pass_time(self.timestamp(now));
        while let Some(&(_, id)) = self.ends.first().filter(|(end, _)| *end <= now) {
            self.ends.pop_first();
            self.setup.replay.finish(id);
            if let Some(mut job) = self.jobs.remove(&id) {
                job.record.wait_seconds = Some(job.waited);
                self.tally.stopped(&job.record, &job.usage);
                self.tell(job.number, job.record, tell);
            }
        }
    }

    fn follow(&mut self, step: Step, now: i64) {
        let (Step::Started { workload: id, .. } | Step::Preempted { workload: id }) = step;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let record = &mut job.record;
        match step {
            Step::Started { usage, seconds_left, .. } => {
                let lasts = seconds_left.map_or(job.runtime, |left| left.clamp(1, job.runtime));
                let end = now.saturating_add(lasts).min(i64::MAX - 1);
                (record.start, record.end, record.hit_limit) = (Some(now), Some(end), lasts < job.runtime);
                (job.waited, job.usage) = (job.waited + now - job.waiting_since, usage);
                self.ends.insert((end, id));
                job.estimate.take().into_iter().for_each(|it| self.sample.add(it, now + self.epoch));
                self.tally.started(&job.usage);
            }
            Step::Preempted { .. } => {
                self.tally.stopped(record, &job.usage);
                self.ends.remove(&(record.end.take().unwrap_or_default(), id));
                (record.start, record.hit_limit, job.waiting_since) = (None, false, now);
                record.preemptions += 1;
            }
        }
    }

    fn tell(&mut self, number: u64, record: JobRecord, tell: &mut Tell) {
        self.held.insert(number, record);
        while self.held.len() > MAX_HELD_RECORDS
            || self.held.first_key_value().is_some_and(|(first, _)| *first <= self.next_to_tell)
        {
            if let Some((number, record)) = self.held.pop_first() {
                self.next_to_tell = self.next_to_tell.max(number + 1);
                tell(record);
            }
        }
    }

    fn timestamp(&self, second: i64) -> Timestamp {
        Timestamp::from_second(second.saturating_add(self.epoch)).unwrap_or(Timestamp::MAX)
    }
}
