//! What the engine would decide now, tried on a copy of it.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::Admission;
use berth_engine::{Decision, Engine, Seconds};
use jiff::Timestamp;

use crate::reconcile::Cluster;
use crate::scheduling::{admission, describe};

pub(super) struct Opinion {
    pub(super) workload: Key,
    pub(super) wish: Wish,
    pub(super) since: Timestamp,
    pub(super) lapsed: Option<Timestamp>,
    pub(super) is_reported: bool,
}

pub(super) enum Wish {
    Start(Admission),
    Preempt { by: SmolStr },
}

impl Opinion {
    /// A start on another flavor is a start all the same.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        earlier.lapsed.is_none()
            && std::mem::discriminant(&self.wish) == std::mem::discriminant(&earlier.wish)
    }
}

impl Cluster<'_> {
    fn at_rest(self, mut each: impl FnMut(Decision)) -> Engine {
        let mut engine = self.scheduler.engine.clone();
        while engine.cycle(Seconds(self.now.as_second())) {
            std::iter::from_fn(|| engine.poll_decision()).for_each(&mut each);
        }
        engine
    }

    /// By the Workload's UID.
    pub(super) fn opinions(self) -> BTreeMap<SmolStr, Opinion> {
        let (workloads, mut opinions) = (&self.index.workloads, BTreeMap::new());
        self.at_rest(|decision| {
            let (id, wish) = match decision {
                Decision::Reserve { workload, reservation } => {
                    (workload, Wish::Start(admission(&reservation, &self.settings.gates)))
                }
                Decision::Preempt { victim, by, .. } => (
                    victim,
                    Wish::Preempt {
                        by: workloads.get(by).map(|it| it.key.text().clone()).unwrap_or_default(),
                    },
                ),
                Decision::Refuse { .. } => return,
            };
            // A victim that has not started just does not get its quota.
            if let Some(workload) = workloads.get(id).filter(|it| opinions.remove(&it.uid).is_none()) {
                let opinion = Opinion {
                    workload: workload.key.clone(),
                    wish,
                    since: self.now,
                    lapsed: None,
                    is_reported: false,
                };
                opinions.insert(workload.uid.clone(), opinion);
            }
        });
        opinions
    }

    /// Why the engine would not start it.
    pub(super) fn reason_against(self, key: &Key) -> String {
        let Some((id, workload)) = self.index.workloads.find(key) else { return String::new() };
        let refusal = self.at_rest(drop).why_waiting(id);
        match (refusal, self.scheduler.engine.is_waiting(id)) {
            (Some(refusal), _) => describe(&refusal),
            (None, true) => "It would be preempted at once".to_owned(),
            (None, false) => self.reason_for_waiting(id, workload),
        }
    }

    pub(super) fn is_same_place(self, key: &Key, ours: &Admission, theirs: &Admission) -> bool {
        let Some((_, workload)) = self.index.workloads.find(key) else { return false };
        let place = |admission: &Admission| {
            let pod_sets = admission
                .pod_set_assignments
                .iter()
                .map(|it| (it.name.clone(), (it.count, it.flavors.clone())));
            (
                admission.cluster_queue.clone(),
                pod_sets.collect::<BTreeMap<_, _>>(),
                self.spreads(workload, admission),
            )
        };
        place(ours) == place(theirs)
    }
}
