//! The figures of a replay, in memory that does not grow with the number of jobs.

use std::collections::BTreeMap;

use berth_api::{Map, ResourceList, SmolStr};
use serde::Serialize;

use super::run::JobRecord;

const MAX_SLICES: usize = 240;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    pub name: String,
    /// From the first arrival to the last arrival or end.
    pub span_seconds: i64,
    pub total: Figures,
    /// The ClusterQueues that were given jobs.
    pub queues: Map<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimates: Option<super::Errors>,
    #[serde(skip)]
    pub(super) timeline: Timeline,
}

/// Waits are those of the jobs that ran to their end.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Figures {
    pub jobs: u64,
    /// The number of jobs that still wait when nothing else can happen.
    pub stuck: u64,
    /// The first stuck job, and why it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_stuck: Option<String>,
    pub hit_limit: u64,
    pub preemptions: u64,
    pub moves: u64,
    /// By resource, the hours that stops have added to the jobs' runs.
    pub lost_hours: Map<f64>,
    pub mean_wait_seconds: f64,
    /// Above 1,000, this and the next are cut to three digits.
    pub median_wait_seconds: i64,
    pub p95_wait_seconds: i64,
    pub worst_wait_seconds: i64,
    /// By resource, the part of the nominal quota that was in use. It is over 1 for a heavy borrower.
    pub utilisation: Map<f64>,
    /// How many jobs had each wait.
    #[serde(skip)]
    pub(super) waits: BTreeMap<i64, u64>,
}

/// The whole cluster in equal slices of time, which are merged in pairs when there are too many.
#[derive(Debug, Default)]
pub(super) struct Timeline {
    pub(super) slice_seconds: i64,
    pub(super) slices: Vec<Slice>,
    pub(super) quota: ResourceList,
}

/// The sums over one slice's seconds.
#[derive(Clone, Debug, Default)]
pub(super) struct Slice {
    pub(super) seconds: f64,
    pub(super) waiting: f64,
    pub(super) usage: Map<f64>,
    /// The hours that were lost up to its end.
    pub(super) lost_hours: Map<f64>,
}

#[derive(Default)]
struct Account {
    figures: Figures,
    waited: f64,
    resource_seconds: Map<f64>,
}

#[derive(Default)]
pub(super) struct Accumulator {
    quotas: Map<ResourceList>,
    total: Account,
    queues: Map<Account>,
    first: Option<i64>,
    elapsed: i64,
    waiting: u32,
    usage: Map<f64>,
    timeline: Timeline,
}

impl Accumulator {
    pub(super) fn new(quotas: Map<ResourceList>, quota: ResourceList) -> Self {
        Self { quotas, timeline: Timeline { slice_seconds: 1, slices: Vec::new(), quota }, ..Self::default() }
    }

    pub(super) fn pass_time(&mut self, now: i64) {
        let until = now - *self.first.get_or_insert(now);
        while self.elapsed < until {
            let (slice, end) = self.timeline.slice_at(self.elapsed);
            let end = end.min(until);
            let seconds = (end - self.elapsed) as f64;
            slice.seconds += seconds;
            slice.waiting += seconds * f64::from(self.waiting);
            add(&mut slice.usage, self.usage.iter().map(|(resource, amount)| (resource, amount * seconds)));
            slice.lost_hours.clone_from(&self.total.figures.lost_hours);
            self.elapsed = end;
        }
    }

    fn accounts(&mut self, job: &JobRecord) -> [&mut Account; 2] {
        [&mut self.total, self.queues.entry(job.cluster_queue.clone()).or_default()]
    }

    pub(super) fn arrived(&mut self, job: &JobRecord) {
        self.waiting += 1;
        self.accounts(job).into_iter().for_each(|account| account.figures.jobs += 1);
    }

    pub(super) fn started(&mut self, usage: &ResourceList) {
        self.waiting -= 1;
        add(&mut self.usage, scaled(usage, 1.0));
    }

    pub(super) fn interrupted(&mut self, job: &JobRecord, usage: &ResourceList, lost: i64, is_moved: bool) {
        for Account { figures, .. } in self.accounts(job) {
            *if is_moved { &mut figures.moves } else { &mut figures.preemptions } += 1;
            add(&mut figures.lost_hours, scaled(usage, lost as f64 / 3600.0));
        }
    }

    /// Records the end of a run. The job has finished if its wait is known.
    pub(super) fn stopped(&mut self, job: &JobRecord, usage: &ResourceList) {
        let now = self.first.unwrap_or(0) + self.elapsed;
        add(&mut self.usage, scaled(usage, -1.0));
        self.waiting += u32::from(job.wait_seconds.is_none());
        for Account { figures, waited, resource_seconds } in self.accounts(job) {
            add(resource_seconds, scaled(usage, (now - job.start.unwrap_or(now)) as f64));
            let Some(wait) = job.wait_seconds else { continue };
            let unit = 10_i64.pow(wait.max(1).ilog10().saturating_sub(2));
            *figures.waits.entry(wait / unit * unit).or_default() += 1;
            *waited += wait as f64;
            figures.worst_wait_seconds = figures.worst_wait_seconds.max(wait);
            figures.hit_limit += u64::from(job.hit_limit);
        }
    }

    pub(super) fn stuck(&mut self, job: &JobRecord, why: impl Fn() -> String) {
        for Account { figures, .. } in self.accounts(job) {
            figures.stuck += 1;
            figures.first_stuck.get_or_insert_with(|| format!("{}: {}", job.name, why()));
        }
    }

    pub(super) fn outcome(self, name: String) -> Outcome {
        let (span_seconds, none) = (self.elapsed, ResourceList::new());
        let of_queue = |(name, account): (SmolStr, Account)| {
            let figures = account.close(self.quotas.get(&name).unwrap_or(&none), span_seconds);
            (name, figures)
        };
        Outcome {
            name,
            span_seconds,
            total: self.total.close(&self.timeline.quota, span_seconds),
            queues: self.queues.into_iter().map(of_queue).collect(),
            timeline: self.timeline,
            estimates: None,
        }
    }
}

impl Account {
    fn close(self, quota: &ResourceList, span_seconds: i64) -> Figures {
        let Self { figures, waited, resource_seconds } = self;
        let used = resource_seconds.into_iter().filter_map(|(resource, used)| {
            let offered = quota.get(&resource)?.to_f64() * span_seconds as f64;
            (offered > 0.0).then(|| (resource, (used / offered * 1e4).round() / 1e4))
        });
        Figures {
            mean_wait_seconds: (waited / (figures.jobs - figures.stuck).max(1) as f64 * 10.0).round() / 10.0,
            median_wait_seconds: figures.percentile(50),
            p95_wait_seconds: figures.percentile(95),
            utilisation: used.collect(),
            lost_hours: figures
                .lost_hours
                .iter()
                .map(|(name, it)| (name.clone(), (it * 1e3).round() / 1e3))
                .collect(),
            ..figures
        }
    }
}

impl Figures {
    /// The least wait that this many jobs in a hundred did not exceed.
    pub(super) fn percentile(&self, percent: u64) -> i64 {
        let (rank, mut seen) = (((self.jobs - self.stuck) * percent).div_ceil(100), 0);
        let reached = self.waits.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank
        });
        reached.map_or(0, |(wait, _)| *wait)
    }
}

impl Timeline {
    /// Returns the slice of that second, and the second at which the slice ends.
    fn slice_at(&mut self, second: i64) -> (&mut Slice, i64) {
        let mut index = usize::try_from(second / self.slice_seconds).unwrap_or(0);
        if index >= MAX_SLICES {
            let merge = |pair: &[Slice]| {
                pair.iter().fold(Slice::default(), |mut sum, slice| {
                    add(&mut sum.usage, slice.usage.iter().map(|(resource, amount)| (resource, *amount)));
                    Slice {
                        seconds: sum.seconds + slice.seconds,
                        waiting: sum.waiting + slice.waiting,
                        lost_hours: slice.lost_hours.clone(),
                        ..sum
                    }
                })
            };
            self.slices = self.slices.chunks(2).map(merge).collect();
            (self.slice_seconds, index) = (self.slice_seconds * 2, index / 2);
        }
        self.slices.resize_with(index + 1, Slice::default);
        (&mut self.slices[index], (second / self.slice_seconds + 1).saturating_mul(self.slice_seconds))
    }
}

fn scaled(usage: &ResourceList, factor: f64) -> impl Iterator<Item = (&SmolStr, f64)> {
    usage.iter().map(move |(resource, amount)| (resource, amount.to_f64() * factor))
}

fn add<'a>(sums: &mut Map<f64>, amounts: impl Iterator<Item = (&'a SmolStr, f64)>) {
    amounts.for_each(|(resource, amount)| *sums.entry(resource.clone()).or_default() += amount);
}
