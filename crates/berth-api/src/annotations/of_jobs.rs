//! The annotations by which a job steers its own Workload. The manager keeps the Workload's copy of them current.

use std::collections::BTreeSet;

use crate::{Map, SmolStr, names};

/// The jobs that must succeed before this one asks for quota.
pub const AFTER: &str = "berth/after";
/// The jobs that must end before this one asks for quota.
pub const AFTER_ANY: &str = "berth/after-any";
/// On a Workload: those of its prerequisites that are met. The manager writes it.
pub const AFTER_MET: &str = "berth/after-met";
/// As an annotation, `NAME%LIMIT`. As a label, the name alone.
pub const ARRAY: &str = "berth/array";
pub const FLAVOR: &str = "berth/flavor";
pub const HOLD: &str = "berth/hold";
/// Its value is a [`requeue_token`].
pub const REQUEUE: &str = "berth/requeue";
/// This and the next two may also stand on a ClusterQueue or a Cohort.
pub(super) const CHECKPOINT_INTERVAL: &str = "berth/checkpoint-interval";
pub(super) const RESTART_TIME: &str = "berth/restart-time";
pub(super) const MOVABLE: &str = "berth/movable";
/// The fewest pods with which an elastic Job can run on.
pub(super) const MIN_PODS: &str = "berth/min-pods";
/// Its value is a [`Shrunk`]. The manager writes it.
pub const SHRUNK: &str = "berth/shrunk";

const MAX_LIST_BYTES: usize = 64 * 1024;

/// Most jobs have none, and pay one word for that.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(clippy::box_collection)]
pub struct JobAnnotations(Option<Box<Map<SmolStr>>>);

impl JobAnnotations {
    pub const NONE: Self = Self(None);
    pub const KEYS: &[&str] = &[
        AFTER,
        AFTER_ANY,
        ARRAY,
        FLAVOR,
        HOLD,
        REQUEUE,
        CHECKPOINT_INTERVAL,
        RESTART_TIME,
        MOVABLE,
        MIN_PODS,
        SHRUNK,
    ];

    pub fn of(all: &Map<SmolStr>) -> Self {
        let own = all.iter().filter(|(key, _)| Self::KEYS.contains(&key.as_str()));
        let own: Map<_> = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        Self((!own.is_empty()).then(|| Box::new(own)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn get(&self, key: &str) -> Option<&SmolStr> {
        self.0.as_ref()?.get(key)
    }

    pub fn is_held(&self) -> bool {
        self.get(HOLD).is_some_and(|text| super::forms::switch(text) != Ok(false))
    }

    pub fn checkpoint_interval(&self) -> Option<u32> {
        super::forms::positive_seconds(self.get(CHECKPOINT_INTERVAL)?).ok()
    }

    pub fn restart_time(&self) -> Option<u32> {
        super::forms::seconds(self.get(RESTART_TIME)?).ok()
    }

    /// A value that cannot be read keeps the job where it is.
    pub fn is_movable(&self) -> Option<bool> {
        self.get(MOVABLE).map(|text| super::forms::switch(text) == Ok(true))
    }

    pub fn min_pods(&self) -> Option<i32> {
        pods(self.get(MIN_PODS)?).ok()
    }

    pub fn shrunk(&self) -> Option<Shrunk> {
        let (from, to) = self.get(SHRUNK)?.split_once(" to ")?;
        Some(Shrunk { from: pods(from).ok()?, to: pods(to).ok()? })
    }

    /// Returns the name of its array, and how many of that may hold quota at once.
    pub fn array(&self) -> Option<(&str, usize)> {
        array(self.get(ARRAY)?).ok()
    }
}

/// A Job's parallelism has been lowered for a preemptor, and is to be raised again once the pods have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shrunk {
    pub from: i32,
    pub to: i32,
}

impl std::fmt::Display for Shrunk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} to {}", self.from, self.to)
    }
}

pub(super) fn pods(text: &str) -> Result<i32, String> {
    text.trim().parse().ok().filter(|it| *it > 0).ok_or_else(|| "it is not a whole number above 0".to_owned())
}

/// Names the one run, or the one timeout, that a request to requeue is meant for. So it is never obeyed twice.
pub fn requeue_token(uid: &str, status: &crate::v1beta2::WorkloadStatus, has_timed_out: bool) -> String {
    let evictions = status.scheduling_stats.iter().flat_map(|it| &it.evictions).map(|it| i64::from(it.count));
    format!("{} {} of {uid}", if has_timed_out { "timeout" } else { "run" }, evictions.sum::<i64>() + 1)
}

/// Returns `kind/name`, by which one job names another.
pub fn job_reference(kind: &str, name: &str) -> SmolStr {
    format!("{}/{name}", kind.to_lowercase()).into()
}

/// Reads a list of jobs as kubectl names them. A bare name is that of a Job.
pub fn job_list(text: &str) -> Result<BTreeSet<SmolStr>, String> {
    if text.len() > MAX_LIST_BYTES {
        return Err(format!("it is longer than {MAX_LIST_BYTES} bytes"));
    }
    let words = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|word| !word.is_empty());
    let read = |word: &str| {
        let (kind, name) = word.split_once('/').unwrap_or(("job", word));
        let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
        let is_plural =
            ["jobs", "sets", "pods", "workloads", "clusters"].iter().any(|end| kind.ends_with(end));
        names::dns_label(&kind)
            .and(names::dns_subdomain(name))
            .map(|()| job_reference(&kind[..kind.len() - usize::from(is_plural)], name))
            .map_err(|_| format!("{word:?} is not KIND/NAME"))
    };
    words.map(read).collect()
}

pub(super) fn array(text: &str) -> Result<(&str, usize), String> {
    let (name, limit) = text.trim().split_once('%').ok_or("it has no %")?;
    Ok((name, limit.parse().ok().filter(|it| *it > 0).ok_or("its limit is not a number above 0")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_are_named_as_kubectl_prints_and_takes_them() {
        let read = job_list(" a, job.batch/b\njobs/c,PyTorchJob/d,,job/a").unwrap();
        assert_eq!(Vec::from_iter(read), ["job/a", "job/b", "job/c", "pytorchjob/d"]);
        assert_eq!(job_list("other/job/a"), Err("\"other/job/a\" is not KIND/NAME".to_owned()));
    }
}
