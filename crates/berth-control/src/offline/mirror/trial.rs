//! The outcome that `plan` would give after a change of quota, tried on a copy of the engine.

use std::collections::BTreeSet;

use berth_api::field::summarize;
use berth_api::resource::Key;
use berth_api::v1beta2::{EffectiveQuotas, ResourceGroup, ResourceQuota};
use berth_api::{Kind, SmolStr, admission};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::Mirror;
use super::rows::{Name, Row};
use crate::offline::Outcome;
use crate::scheduler::{Scheduler, Wait, model};
use crate::store::JobState;

/// So many admissions are shown, and so many stops.
const MOST_SHOWN: usize = 100;

/// It takes the place of the flavor's quota for the resource that it names.
#[derive(Clone, Debug)]
pub struct QuotaChange {
    pub flavor: SmolStr,
    pub quota: ResourceQuota,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    admitted: usize,
    preempted: usize,
    waiting: usize,
    waiting_before: usize,
    admit: Vec<Verdict>,
    preempt: Vec<Verdict>,
    /// These keep their quota, and get other nodes or fewer pods.
    adjust: Vec<Adjustment>,
    adjusted: usize,
    unsettled: bool,
    /// So many Workloads may fare otherwise, by the order in which pods end.
    uncertain: usize,
    protected_until: Option<Timestamp>,
}

#[derive(Serialize)]
struct Verdict {
    #[serde(flatten)]
    row: Row,
    /// It would also happen without the change.
    anyway: bool,
    on: BTreeSet<SmolStr>,
    /// The admission checks that must pass before it starts.
    checks: Vec<SmolStr>,
    by: Option<Name>,
    /// The reason of its preemption, or else of its eviction.
    reason: SmolStr,
}

#[derive(Serialize)]
struct Adjustment {
    #[serde(flatten)]
    name: Name,
    /// It is `None` for a move.
    keeps: Option<i32>,
    by: Option<Name>,
}

fn apply(groups: &mut [ResourceGroup], changes: &[QuotaChange]) -> Result<(), String> {
    changes.iter().try_for_each(|QuotaChange { flavor, quota }| {
        let offered = groups.iter_mut().flat_map(|group| &mut group.flavors).filter(|it| it.name == *flavor);
        let stored = offered.flat_map(|it| &mut it.resources).find(|it| it.name == quota.name);
        *stored.ok_or_else(|| format!("it has no quota for {} in flavor {flavor}", quota.name))? =
            quota.clone();
        Ok(())
    })
}

impl Mirror {
    /// Tries a change to a Cohort or a ClusterQueue. The error is what the webhook would answer to it.
    pub fn what_if(&self, kind: Kind, name: &str, changes: &[QuotaChange]) -> Result<impl Serialize, String> {
        let changed =
            self.scheduler_with(kind, name, changes).map_err(|cause| format!("{kind} {name}: {cause}"))?;
        let before = self
            .settled()
            .outcome
            .get_or_init(|| Outcome::in_first_order(self.context(), self.copy_scheduler()));
        let after = Outcome::of(self.context(), changed);
        let find = |text: &str| {
            let (namespace, name) = text.split_once('/')?;
            Some(self.control.store().workloads().find(&Key::new(namespace, name))?.1)
        };
        let admit = after.start.iter().take(MOST_SHOWN).filter_map(|it| {
            let anyway = before.start.binary_search_by(|other| other.workload.cmp(&it.workload)).is_ok();
            let on = it.admission.pod_set_assignments.iter().flat_map(|it| it.flavors.values().cloned());
            Some(Verdict {
                row: self.row(find(&it.workload)?),
                anyway,
                on: on.collect(),
                checks: it.checks.clone(),
                by: None,
                reason: SmolStr::default(),
            })
        });
        let preempt = after.stop.iter().take(MOST_SHOWN).filter_map(|it| {
            let anyway = before.stop.binary_search_by(|other| other.workload.cmp(&it.workload)).is_ok();
            let (row, by) = (self.row(find(&it.workload)?), it.by.as_deref().and_then(find).map(Name::of));
            Some(Verdict {
                row,
                anyway,
                on: BTreeSet::new(),
                checks: Vec::new(),
                by,
                reason: it.preemption.as_ref().unwrap_or(&it.reason).clone(),
            })
        });
        let moved = after.moves.iter().map(|it| (&it.workload, None, &it.by));
        let adjust = moved.chain(after.shrink.iter().map(|it| (&it.workload, Some(it.pods), &it.by)));
        let adjust = adjust.take(MOST_SHOWN).filter_map(|(workload, keeps, by)| {
            Some(Adjustment {
                name: Name::of(find(workload)?),
                keeps,
                by: by.as_deref().and_then(find).map(Name::of),
            })
        });
        let workloads = self.control.store().workloads().all().filter(|(_, it)| !it.is_variant());
        let waiting_before =
            workloads.filter(|(_, it)| it.job_status(self.now).state == JobState::Waiting).count();
        let is_queued = |it: &&Wait| find(&it.workload).is_some_and(|it| it.active);
        Ok(Answer {
            admitted: after.start.len(),
            preempted: after.stop.len(),
            waiting: after.waiting.iter().filter(is_queued).count(),
            unsettled: after.unsettled,
            uncertain: after.uncertain.len(),
            protected_until: after.protected_until,
            waiting_before,
            admit: admit.collect(),
            preempt: preempt.collect(),
            adjust: adjust.collect(),
            adjusted: after.moves.len() + after.shrink.len(),
        })
    }

    fn scheduler_with(&self, kind: Kind, name: &str, changes: &[QuotaChange]) -> Result<Scheduler, String> {
        const ABSENT: &str = "there is no such object";
        let (store, settings) = (self.control.store(), self.control.settings());
        let check = |new, old| match admission::validate(kind, &new, Some(&old), &settings.gates) {
            faults if faults.is_empty() => Ok(()),
            faults => Err(summarize(&faults)),
        };
        let is_its_own =
            |quotas: &Option<EffectiveQuotas>| match quotas.as_ref().map(|it| &it.orchestrator_ref) {
                Some(by) => Err(format!(
                    "{} {} sets its quota; try a change with `berth plan --live`",
                    by.kind, by.name
                )),
                None => Ok(()),
            };
        let mut copy = self.copy_scheduler();
        if kind == Kind::Cohort {
            let stored = store.cohorts().get(name).ok_or(ABSENT)?;
            is_its_own(&stored.status.effective_quotas)?;
            let mut cohort = stored.clone();
            apply(&mut cohort.spec.resource_groups, changes)?;
            check(json!(cohort), json!(stored))?;
            copy.suppose_cohort(name, model::cohort(&cohort.spec));
            return Ok(copy);
        }
        let stored = store.cluster_queues().get(name).ok_or(ABSENT)?;
        is_its_own(&stored.object.status.effective_quotas)?;
        let mut queue = stored.object.clone();
        apply(&mut queue.spec.resource_groups, changes)?;
        check(json!(queue), json!(stored.object))?;
        copy.suppose_queue(name, model::stored_queue(store, stored, &queue.spec, stored.inactive.is_none()));
        Ok(copy)
    }
}
