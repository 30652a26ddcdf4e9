//! What the engine would decide now, tried on a copy of it.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::Admission;
use berth_engine::{Decision, Engine, Seconds};
use jiff::Timestamp;

use crate::features::topology;
use crate::reconcile::{Context, reason_for_waiting};
use crate::scheduler::model::admission;
use crate::scheduler::{describe, settle};

pub(super) struct Opinion {
    pub(super) workload: Key,
    pub(super) would_do: WouldDo,
    pub(super) since: Timestamp,
    pub(super) lapsed: Option<Timestamp>,
    pub(super) is_reported: bool,
}

pub(super) enum WouldDo {
    Start(Admission),
    Preempt { by: SmolStr },
}

impl Opinion {
    /// A start on another flavor is a start all the same.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        earlier.lapsed.is_none()
            && std::mem::discriminant(&self.would_do) == std::mem::discriminant(&earlier.would_do)
    }
}

fn at_rest(context: Context, each: impl FnMut(Decision)) -> Engine {
    let mut engine = context.scheduler.engine().clone();
    settle(&mut engine, Seconds(context.now.as_second()), u64::MAX).for_each(each);
    engine
}

/// Returns the engine's opinions by the Workload's UID.
pub(super) fn opinions_of(context: Context) -> BTreeMap<SmolStr, Opinion> {
    let (workloads, mut opinions) = (context.store.workloads(), BTreeMap::new());
    at_rest(context, |decision| {
        let (id, would_do) = match decision {
            Decision::Reserve { workload, reservation } => {
                (workload, WouldDo::Start(admission(&reservation, &context.store.settings().gates)))
            }
            Decision::Preempt { victim, by, .. } => (
                victim,
                WouldDo::Preempt {
                    by: workloads.get(by).map(|it| it.key.text().clone()).unwrap_or_default(),
                },
            ),
            // Kueue shrinks no job, so there is nothing to compare.
            Decision::Shrink { .. } | Decision::Refuse { .. } => return,
        };
        // A victim that has not started just does not get its quota.
        if let Some(workload) = workloads.get(id).filter(|it| opinions.remove(&it.uid).is_none()) {
            let opinion = Opinion {
                workload: workload.key.clone(),
                would_do,
                since: context.now,
                lapsed: None,
                is_reported: false,
            };
            opinions.insert(workload.uid.clone(), opinion);
        }
    });
    opinions
}

/// Returns why the engine would not start it.
pub(super) fn reason_against(context: Context, key: &Key) -> String {
    let Context { store, scheduler, now, .. } = context;
    let Some((id, workload)) = store.workloads().find(key) else { return String::new() };
    let refusal = at_rest(context, drop).why_waiting(id);
    match (refusal, scheduler.engine().is_waiting(id)) {
        (Some(refusal), _) => describe(&refusal),
        (None, true) => "It would be preempted at once".to_owned(),
        (None, false) => reason_for_waiting(store, scheduler, id, workload, now),
    }
}

pub(super) fn is_same_place(context: Context, key: &Key, ours: &Admission, theirs: &Admission) -> bool {
    let Some((_, workload)) = context.store.workloads().find(key) else { return false };
    let place = |admission: &Admission| {
        let pod_sets =
            admission.pod_set_assignments.iter().map(|it| (it.name.clone(), (it.count, it.flavors.clone())));
        (
            admission.cluster_queue.clone(),
            pod_sets.collect::<BTreeMap<_, _>>(),
            topology::topology_assignments(context.store, workload, admission),
        )
    };
    place(ours) == place(theirs)
}
