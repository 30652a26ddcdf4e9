//! The part of a charge that visits every container. It is worked out once, and shared by Workloads of one shape.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use berth_api::ResourceList;
use berth_api::field::{Path, summarize};

use super::limits::Limits;
use super::pod::PodShape;

#[derive(Debug)]
pub(super) struct Sizing {
    limits: Limits,
    overhead: ResourceList,
    /// Says what one pod takes of its node.
    pub(super) total: ResourceList,
    /// Says why the API server would refuse such a pod.
    pub(super) fault: Option<String>,
}

/// It is kept with all that it was worked out from, so it cannot go stale. It is no part of its shape's identity.
#[derive(Debug, Default)]
pub(super) struct LastSizing(Mutex<Option<Arc<Sizing>>>);

impl LastSizing {
    pub(super) fn of(
        &self,
        pod: &PodShape,
        limits: &Limits,
        overhead: &ResourceList,
        path: &impl Fn() -> Path,
    ) -> Arc<Sizing> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| last.limits != *limits || last.overhead != *overhead);
        last.get_or_insert_with(|| Arc::new(Sizing::new(pod, limits, overhead, path))).clone()
    }
}

impl Sizing {
    fn new(pod: &PodShape, limits: &Limits, overhead: &ResourceList, path: &impl Fn() -> Path) -> Self {
        let pod = pod.with_defaults(limits);
        let total = pod.total_requests(overhead);
        let checks = [
            ("resources validation failed", pod.requests_over_limits(path)),
            ("resources didn't satisfy LimitRange constraints", limits.breaches(&pod, &total, path)),
        ];
        let failed = checks.iter().find(|(_, errors)| !errors.is_empty());
        let fault = failed.map(|(what, errors)| format!("{what}: {}", summarize(errors)));
        Self { limits: limits.clone(), overhead: overhead.clone(), total, fault }
    }
}

impl Clone for LastSizing {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for LastSizing {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LastSizing {}

impl Hash for LastSizing {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
