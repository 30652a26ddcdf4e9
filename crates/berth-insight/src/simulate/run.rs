//! The clock of one replay: arrivals, ends, and the scheduling of each second.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{ResourceList, SmolStr};
use berth_control::Estimate;
use berth_control::StopCost;
use berth_control::{Step, Submitted};
use jiff::Timestamp;
use serde::Serialize;

use super::accumulator::{Accumulator, Outcome};
use super::errors::Sample;
use super::setup::Setup;
use crate::trace::Job;

/// How many records may wait for an earlier job to end, so that they can be reported in order.
const MAX_HELD_RECORDS: usize = 1 << 15;

/// Times are on the trace's own clock.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobRecord {
    pub name: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub user: SmolStr,
    /// All the time that it did not run, also after a preemption; `None` if it never ran to its end.
    pub wait_seconds: Option<i64>,
    pub cluster_queue: SmolStr,
    pub pods: i32,
    pub submit: i64,
    /// The start of the job's last run.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub preemptions: u32,
    pub hit_limit: bool,
    pub runs: Vec<RunRecord>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunRecord {
    pub start: i64,
    pub end: i64,
    /// The host of each pod, where there is a topology.
    pub nodes: Vec<SmolStr>,
}

struct Unfinished {
    number: u64,
    record: JobRecord,
    /// The work that no checkpoint has saved yet.
    runtime: i64,
    cost: StopCost,
    waited: i64,
    waiting_since: i64,
    usage: ResourceList,
    /// The estimate, with the start that it gives if every job takes its whole time limit.
    estimate: Option<(Estimate, Option<i64>)>,
}

pub(super) struct Run {
    setup: Setup,
    epoch: i64,
    /// The current second, whose ends are applied but which is not yet scheduled.
    now: Option<i64>,
    arrivals: u64,
    jobs: BTreeMap<Submitted, Unfinished>,
    ends: BTreeSet<(i64, Submitted)>,
    accumulator: Accumulator,
    held: BTreeMap<u64, JobRecord>,
    next_to_tell: u64,
    /// The arrivals of this second that are to be estimated.
    sampled: Vec<Submitted>,
    sample: Sample,
}

type OnRecord<'a> = dyn FnMut(JobRecord) + 'a;

impl Run {
    pub(super) fn new(setup: Setup, epoch: i64) -> Self {
        let accumulator = Accumulator::new(setup.replay.quotas(), setup.replay.total_quota());
        let (jobs, ends, held, sampled, sample) = Default::default();
        Self {
            setup,
            epoch,
            now: None,
            arrivals: 0,
            jobs,
            ends,
            accumulator,
            held,
            next_to_tell: 0,
            sampled,
            sample,
        }
    }

    /// Jobs must come in order of time.
    pub(super) fn arrive(&mut self, job: &Job, on_record: &mut OnRecord) -> Result<(), String> {
        if self.now.is_some_and(|now| job.submit < now) {
            return Err("the file changed while it was being read".to_owned());
        }
        if self.now != Some(job.submit) {
            self.run_until(job.submit, on_record);
            self.enter(job.submit, on_record);
        }
        let (workload, cluster_queue) =
            self.setup.workload(job, self.arrivals, self.timestamp(job.submit))?;
        let record = JobRecord {
            name: job.name.clone(),
            user: job.user.clone(),
            wait_seconds: None,
            cluster_queue,
            pods: workload.spec.pod_sets.iter().fold(0, |sum, it| sum.saturating_add(it.count)),
            submit: job.submit,
            start: None,
            end: None,
            preemptions: 0,
            hit_limit: false,
            runs: Vec::new(),
        };
        let id = self.setup.replay.submit(workload).ok_or("the job cannot be queued")?;
        self.accumulator.arrived(&record);
        let (number, usage) = (self.arrivals, ResourceList::new());
        self.jobs.insert(
            id,
            Unfinished {
                number,
                record,
                runtime: job.runtime,
                cost: StopCost::default(),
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

    pub(super) fn end(mut self, on_record: &mut OnRecord) -> Outcome {
        self.run_until(i64::MAX, on_record);
        let mut stuck: Vec<_> = std::mem::take(&mut self.jobs).into_iter().collect();
        stuck.sort_by_key(|(_, job)| job.number);
        for (id, job) in stuck {
            self.accumulator.stuck(&job.record, || self.setup.replay.why_waiting(id).unwrap_or_default());
            self.emit_ready(job.number, job.record, on_record);
        }
        let estimates = self.setup.estimate_every.map(|_| self.sample.errors());
        Outcome { estimates, ..self.accumulator.outcome(self.setup.name) }
    }

    /// Schedules the present second, and each one before `limit` in which a job ends or a rule about time acts.
    fn run_until(&mut self, limit: i64, on_record: &mut OnRecord) {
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
                Some(next) if next < limit => self.enter(next, on_record),
                _ => return,
            }
        }
    }

    fn enter(&mut self, now: i64, on_record: &mut OnRecord) {
        self.now = Some(now);
        self.accumulator.pass_time(now);
        self.setup.replay.pass_time(self.timestamp(now));
        while let Some(&(_, id)) = self.ends.first().filter(|(end, _)| *end <= now) {
            self.ends.pop_first();
            self.setup.replay.finish(id);
            if let Some(mut job) = self.jobs.remove(&id) {
                job.record.wait_seconds = Some(job.waited);
                self.accumulator.stopped(&job.record, &job.usage);
                self.emit_ready(job.number, job.record, on_record);
            }
        }
    }

    fn follow(&mut self, step: Step, now: i64) {
        let (Step::Started { workload: id, .. } | Step::Stopped { workload: id, .. }) = step;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let record = &mut job.record;
        match step {
            Step::Started { usage, seconds_left, nodes, cost, .. } => {
                let needs = job.runtime.saturating_add(cost.idle(!record.runs.is_empty())).max(1);
                let lasts = seconds_left.map_or(needs, |left| left.clamp(1, needs));
                let end = now.saturating_add(lasts).min(i64::MAX - 1);
                (record.start, record.end, record.hit_limit) = (Some(now), Some(end), lasts < needs);
                record.runs.push(RunRecord { start: now, end, nodes });
                (job.waited, job.usage, job.cost) = (job.waited + now - job.waiting_since, usage, cost);
                self.ends.insert((end, id));
                job.estimate.take().into_iter().for_each(|it| self.sample.add(it, now + self.epoch));
                self.accumulator.started(&job.usage);
            }
            Step::Stopped { is_moved, .. } => {
                let (ran, is_restart) = (now - record.start.unwrap_or(now), record.runs.len() > 1);
                record.runs.last_mut().into_iter().for_each(|run| run.end = now);
                job.runtime -= job.cost.saved(ran, is_restart);
                self.accumulator.interrupted(record, &job.usage, job.cost.lost(ran, is_restart), is_moved);
                self.accumulator.stopped(record, &job.usage);
                self.ends.remove(&(record.end.take().unwrap_or_default(), id));
                (record.start, record.hit_limit, job.waiting_since) = (None, false, now);
                record.preemptions += u32::from(!is_moved);
            }
        }
    }

    fn emit_ready(&mut self, number: u64, record: JobRecord, on_record: &mut OnRecord) {
        self.held.insert(number, record);
        while self.held.len() > MAX_HELD_RECORDS
            || self.held.first_key_value().is_some_and(|(first, _)| *first <= self.next_to_tell)
        {
            if let Some((number, record)) = self.held.pop_first() {
                self.next_to_tell = self.next_to_tell.max(number + 1);
                on_record(record);
            }
        }
    }

    fn timestamp(&self, second: i64) -> Timestamp {
        Timestamp::from_second(second.saturating_add(self.epoch)).unwrap_or(Timestamp::MAX)
    }
}
