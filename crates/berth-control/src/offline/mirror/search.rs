//! How well a Workload matches what someone has typed.

use std::cmp::Reverse;

use crate::store::WorkloadEntry;
use crate::store::job_of;

/// The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    Exact,
    Part,
    /// The text could name one of its job's pods. Pods are not followed, so this counts only if nothing else matches.
    /// The job with the longest name is the likeliest.
    PodName(Reverse<usize>),
}

/// `text` is in lower case: `NAME`, `KIND/NAME` or `NAMESPACE/NAME`.
pub(super) fn rank(text: &str, workload: &WorkloadEntry, cluster_queue: &str) -> Option<Match> {
    if text.is_empty() {
        return Some(Match::Part);
    }
    let (key, (kind, title)) = (&workload.key, job_of(workload));
    let (scope, name) = text.split_once('/').unwrap_or(("", text));
    // kubectl takes a kind in the plural and with its group, as in `jobs.batch/train`.
    let typed = scope.split('.').next().unwrap_or_default();
    let is_kind =
        |kind: &str| [typed, typed.trim_end_matches('s')].iter().any(|it| it.eq_ignore_ascii_case(kind));
    let is_scoped = |kind: &str| scope.is_empty() || scope == key.namespace() || is_kind(kind);
    let owners = workload.details().owners.iter().map(|it| (it.kind.as_str(), it.name.as_str()));
    let names = [(kind.as_str(), title), ("Workload", key.name())].into_iter().chain(owners);
    let names = names.filter(|(kind, _)| is_scoped(kind)).map(|(_, own)| own);
    if names.clone().any(|own| own == name) {
        Some(Match::Exact)
    } else if names.into_iter().any(|own| own.contains(name))
        || [key.text().as_str(), workload.local_queue.name(), cluster_queue]
            .iter()
            .any(|it| it.contains(text))
    {
        Some(Match::Part)
    } else {
        (is_scoped("Pod") && could_be_pod_of(title, name)).then_some(Match::PodName(Reverse(title.len())))
    }
}

/// Controllers name a pod after its job, with an index or five random characters at the end.
fn could_be_pod_of(job: &str, pod: &str) -> bool {
    let suffix = pod.strip_prefix(job).and_then(|rest| rest.strip_prefix('-')?.rsplit('-').next());
    suffix.is_some_and(|it| it.len() == 5 || it.parse::<u32>().is_ok())
}
