//! What an answer says of moves, of pods that are given up, and of maintenance.

use berth_api::Time;
use berth_engine::{Engine, Seconds, WorkloadId};
use jiff::Timestamp;

use super::answer::Moves;
use super::{Audience, Case};
use crate::base::conditions::{Conditions, MOVING, preemptor_uid};
use crate::features::topology::Hit;
use crate::owners;
use crate::reconcile::Context;
use crate::store::{Store, WorkloadEntry, job_of};

pub(super) fn notes_on(context: Context, workload: &WorkloadEntry, audience: Audience) -> Vec<String> {
    let Context { store, scheduler, now, .. } = context;
    let moved = workload.status.condition(MOVING).zip(workload.cause_of_move()).map(|(condition, cause)| {
        let lead = match condition.is_true() {
            true => "It is being moved to other nodes".to_owned(),
            false => format!("It was moved to other nodes at {}", condition.last_transition_time),
        };
        let is_known = |it: &&WorkloadEntry| {
            audience == Audience::Everyone || it.key.namespace() == workload.key.namespace()
        };
        match preemptor_uid(cause)
            .map(|uid| store.workloads().all().map(|(_, it)| it).find(|it| it.uid == uid))
        {
            Some(gang) => match gang.filter(is_known).map(|it| (job_of(it), it.key.namespace())) {
                Some(((kind, name), namespace)) => {
                    format!("{lead}, to make room for {}/{name} in {namespace}.", kind.to_lowercase())
                }
                None => format!("{lead}, to make room for a job that is gone or in another namespace."),
            },
            None => format!("{lead}. {cause}."),
        }
    });
    let id = workload.held().and_then(|_| store.workloads().id(&workload.key));
    let hit = id.and_then(|id| Hit::on(store, scheduler, (id, workload), now)).map(|hit| {
        let fate = if hit.may_move() {
            "moved if other nodes have room, and else queued again"
        } else {
            "queued again"
        };
        let at = Time::truncated(hit.notice_at().max(now));
        format!(
            "{}, and the job may not have ended by then. At {at} it gets its notice, and is then {fate}.",
            hit.cause()
        )
    });
    let shrinking = id.and(owners::elasticity(store, workload)).and_then(|it| {
        let keeps = it.shrinks_to.filter(|keeps| *keeps < it.pods)?;
        Some(format!("It is shrinking from {} pods to {keeps}.", it.pods))
    });
    let earlier = owners::predecessor_of(store, workload).filter(|_| workload.held().is_none());
    let running = earlier.or(workload.pods_taken_over().map(|_| workload));
    let growing = running.map(|slice| {
        let pods: i64 = slice.pods_allowed().into_values().map(i64::from).sum();
        format!("The job runs on with {pods} of its pods meanwhile. Only the others wait.")
    });
    moved.into_iter().chain(shrinking).chain(growing).chain(hit).collect()
}

/// Returns the jobs that are being moved for it.
pub(super) fn movers_for(store: &Store, gang: &WorkloadEntry) -> Vec<WorkloadId> {
    let is_for_it = |it: &WorkloadEntry| it.gang_it_moves_for() == Some(&gang.uid);
    store.workloads().holders().filter(|(_, it)| is_for_it(it)).map(|(id, _)| id).collect()
}

impl Case {
    pub(super) fn moves(&self, engine: &mut Engine) -> Option<Moves> {
        if !self.movers.is_empty() {
            return Some(Moves { jobs: self.jobs(self.movers.iter().copied()), due: None });
        }
        let (movers, pays_at) = engine.moves_for(self.id)?;
        let Seconds(due) = pays_at.max(self.now);
        Some(Moves { jobs: self.jobs(movers), due: Some(Time(Timestamp::from_second(due).ok()?)) })
    }
}
