//! What runs add to the daily sums.

use std::collections::BTreeMap;

use berth_api::history::{JobRecord, Run};
use berth_engine::{Calendar, Seconds};

use crate::sql::key;

/// The day, the cluster, whether it is a copy, the namespace, the ClusterQueue and the user.
pub(crate) type WaitKey = (i64, String, bool, String, String, String);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UsageKey {
    pub(crate) day: i64,
    pub(crate) cluster: String,
    pub(crate) is_copy: bool,
    /// The namespace, the LocalQueue, the ClusterQueue, the user, the flavor and the resource.
    pub(crate) names: [String; 6],
    pub(crate) is_priced: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Hours {
    pub(crate) used: f64,
    pub(crate) lost: f64,
    pub(crate) cost: f64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Waits {
    pub(crate) jobs: i64,
    pub(crate) seconds: i64,
    pub(crate) longest: i64,
}

#[derive(Default)]
pub(crate) struct Sums {
    pub(crate) usage: BTreeMap<UsageKey, Hours>,
    pub(crate) waits: BTreeMap<WaitKey, Waits>,
}

fn calendar(record: &JobRecord) -> Calendar {
    let zone = Some(&record.time_zone).filter(|name| !name.is_empty());
    zone.and_then(|name| berth_api::annotations::time_zone(name).ok()).map(Calendar::new).unwrap_or_default()
}

impl Sums {
    /// Adds what `after` has and `before` lacked. A run that has ended never changes, so it is added once.
    pub(crate) fn add_news(&mut self, before: Option<&JobRecord>, after: &JobRecord) {
        let counted = before.into_iter().flat_map(|it| &it.runs).filter(|run| run.seconds() > 0);
        for run in after
            .runs
            .iter()
            .filter(|run| run.seconds() > 0 && !counted.clone().any(|it| it.is_same_part(run)))
        {
            self.add_run(after, run);
        }
        if let Some((first, wait)) = after
            .runs
            .first()
            .zip(after.wait_seconds())
            .filter(|_| before.is_none_or(|it| it.runs.is_empty()))
        {
            let day = calendar(after).day(Seconds(first.start.0.as_second()));
            let place = (
                day,
                key(&after.cluster),
                after.is_copy,
                key(&after.namespace),
                key(&first.cluster_queue),
                key(&after.user),
            );
            let waits = self.waits.entry(place).or_default();
            *waits = Waits {
                jobs: waits.jobs + 1,
                seconds: waits.seconds + wait,
                longest: waits.longest.max(wait),
            };
        }
    }

    pub(crate) fn add_run(&mut self, record: &JobRecord, run: &Run) {
        let (calendar, start) = (calendar(record), Seconds(run.start.0.as_second()));
        let end = start.plus(run.seconds());
        let lost_from =
            end.plus(-run.stopped.as_ref().and_then(|it| it.lost_seconds).unwrap_or(0)).max(start);
        let lost: BTreeMap<_, _> = calendar.days(lost_from..end).collect();
        for (day, seconds) in calendar.days(start..end) {
            let [hours, lost_hours] =
                [seconds, lost.get(&day).copied().unwrap_or(0)].map(|it| it as f64 / 3600.0);
            for usage in &run.usage {
                let names = [
                    &record.namespace,
                    &run.local_queue,
                    &run.cluster_queue,
                    &record.user,
                    &usage.flavor,
                    &usage.resource,
                ];
                let (cluster, is_priced) = (key(&record.cluster), usage.cost_per_hour.is_some());
                let place = UsageKey {
                    day,
                    cluster,
                    is_copy: record.is_copy,
                    names: names.map(|it| key(it)),
                    is_priced,
                };
                let sum = self.usage.entry(place).or_default();
                sum.used += usage.amount * hours;
                sum.lost += usage.amount * lost_hours;
                sum.cost += usage.cost_per_hour.unwrap_or(0.0) * hours;
            }
        }
    }
}
