//! The windows of maintenance, and the jobs that they would hit.

use berth_api::{SmolStr, Time};
use berth_engine::Seconds;
use jiff::Timestamp;
use serde::Serialize;

use crate::base::Source;
use crate::base::conditions::EVICTED;
use crate::features::topology::Hit;
use crate::reconcile::Context;
use crate::store::job_or_group_of;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct MaintenanceReport {
    pub windows: Vec<NodeWindow>,
    pub jobs: Vec<HitJob>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeWindow {
    pub node: SmolStr,
    pub from: Time,
    pub until: Option<Time>,
    /// It is false if kube-scheduler chooses this node's pods, so that the window keeps none off it.
    pub is_enforced: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HitJob {
    pub namespace: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
    pub workload: SmolStr,
    /// Of its nodes, this has the first window.
    pub node: SmolStr,
    pub notice_at: Time,
    /// It is moved if other nodes have room then. Otherwise it is queued again.
    pub may_move: bool,
    /// It has been evicted or is being moved, and has not let go of the node yet.
    pub is_leaving: bool,
}

impl MaintenanceReport {
    /// Windows are sorted by node, and jobs by their notice.
    pub(super) fn of(Context { store, scheduler, now, .. }: Context) -> Self {
        let (engine, time) =
            (scheduler.engine(), |Seconds(second)| Timestamp::from_second(second).ok().map(Time));
        let window = |node: &str| {
            let window = engine.maintenance_of(node)?;
            let is_enforced = store.flavors().keys().any(|flavor| engine.is_host_of(node, flavor));
            Some(NodeWindow {
                node: node.into(),
                from: time(window.from)?,
                until: time(window.until),
                is_enforced,
            })
        };
        let nodes = store.versions(Source::Node).into_iter().flat_map(|it| it.keys());
        let hit = store.workloads().holders().filter_map(|(id, workload)| {
            let (_, node) = engine.maintenance_ahead(id, Seconds(now.as_second()))?;
            let (hit, (kind, name)) =
                (Hit::on(store, scheduler, (id, workload), now), job_or_group_of(workload));
            let left_at = workload.since(EVICTED).or(workload.moving_since()).and_then(time);
            Some(HitJob {
                namespace: workload.key.namespace().into(),
                kind,
                name: name.into(),
                workload: workload.key.name().into(),
                node: node.clone(),
                notice_at: left_at
                    .unwrap_or(Time::truncated(hit.as_ref().map_or(now, |it| it.notice_at().max(now)))),
                may_move: hit.as_ref().map_or(workload.moving_since().is_some(), Hit::may_move),
                is_leaving: hit.is_none(),
            })
        });
        let mut jobs: Vec<_> = hit.collect();
        jobs.sort_by(|a, b| {
            (a.notice_at, &a.namespace, &a.workload).cmp(&(b.notice_at, &b.namespace, &b.workload))
        });
        Self { windows: nodes.filter_map(|key| window(key.name())).collect(), jobs }
    }
}
