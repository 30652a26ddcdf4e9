//! These checkers cover moves, maintenance and jobs that shrink. Those of `room` count a mover's two places.

use super::{Rest, SeenRevisions, Step, Verdict, require};
use crate::placement::{MOVING, Placed, node_name};
use crate::view::{JOBS, NODES, PODS, Read, WORKLOADS};

const SHRUNK: &str = "berth/shrunk";

fn suitability(node: Option<&serde_json::Value>) -> Option<(bool, &serde_json::Value)> {
    node.map(|it| (it.takes_pods(), &it["metadata"]["labels"]))
}

/// Only a node that goes out of service may cost a mover its place.
pub(super) fn a_mover_gets_the_place_that_was_held(step: &Step) -> Verdict {
    let is_admitted = step.new.is("Admitted") && !step.new.is("Evicted") && step.new.is_live();
    if step.resource != WORKLOADS || !step.old.is(MOVING) || !is_admitted {
        return Ok(());
    }
    let (name, held) = (step.new.name(), step.old.new_places());
    if step.new.is(MOVING) {
        let was_spoilt = |host: &String| {
            let versions = step.history.known(NODES, &node_name(host), SeenRevisions::default());
            versions.windows(2).any(|pair| pair[0].is_some() && suitability(pair[0]) != suitability(pair[1]))
                || versions.iter().flatten().any(|it| it.end_of_maintenance().is_some())
        };
        require!(step.new.new_places() == held || held.keys().any(was_spoilt), "{name} has lost {held:?}");
        return Ok(());
    }
    require!(step.new.places() == held, "{name} got {:?}, and not {held:?}", step.new.places());
    let is_own = |pod: &&serde_json::Value| step.view.workload_of(pod).is_some_and(|it| it.name() == name);
    let left = step.view.all(PODS).filter(is_own).find(|pod| !pod.has_ended() && !pod.is_deleting());
    require!(left.is_none(), "{name} gave up the place of a running pod");
    Ok(())
}

pub(super) fn no_move_is_left_halfway(Rest { view, .. }: &Rest) -> Verdict {
    let moving = view.all(WORKLOADS).find(|it| it.is(MOVING) && it.is_live());
    require!(moving.is_none(), "{:?} is still being moved", moving.map(Read::name));
    Ok(())
}

pub(super) fn a_node_in_maintenance_is_empty(Rest { view, .. }: &Rest) -> Verdict {
    for (workload, _) in view.holders().filter(|(it, _)| it.is_live() && !it.is("Evicted")) {
        let is_out = |host: &String| view.node(host).is_some_and(Placed::is_out_for_good);
        let kept = workload.places().into_keys().find(is_out);
        require!(kept.is_none(), "{} keeps {kept:?}, which is in maintenance", workload.name());
    }
    Ok(())
}

/// Returns the sizes from which and to which a Job is being shrunk.
fn shrunk(job: &serde_json::Value) -> Option<(i64, i64)> {
    let (from, to) = job["metadata"]["annotations"][SHRUNK].as_str()?.split_once(" to ")?;
    from.parse().ok().zip(to.parse().ok())
}

pub(super) fn a_job_shrinks_only_to_its_minimum_and_gets_its_size_back(step: &Step) -> Verdict {
    let (before, after) = (shrunk(step.old), shrunk(step.new));
    if step.resource != JOBS || step.new.is_null() || before == after {
        return Ok(());
    }
    let [old, new] = [step.old, step.new].map(|job| job["spec"]["parallelism"].int());
    let (name, fewest) = (step.new.name(), step.new["metadata"]["annotations"]["berth/min-pods"].int());
    let wanted = before.filter(|(_, to)| *to == step.old.pods_at_once()).map(|(from, _)| from);
    match after {
        Some((from, to)) => {
            require!(
                new == to && (fewest..old).contains(&to) && fewest > 0,
                "{name} went from {old} to {new}"
            );
            require!(from == wanted.unwrap_or(step.old.pods_at_once()), "{name} would come back with {from}");
        }
        None => {
            require!(new == wanted.unwrap_or(old), "{name} came back with {new}, after {before:?}");
        }
    }
    Ok(())
}

pub(super) fn no_job_is_left_shrunk(Rest { view, .. }: &Rest) -> Verdict {
    let is_unfinished = |job: &&serde_json::Value| job.is_live() && !job.is("Complete") && !job.is("Failed");
    let left = view.all(JOBS).filter(is_unfinished).find(|job| shrunk(job).is_some());
    require!(left.is_none(), "{:?} has not got its size back", left.map(Read::name));
    Ok(())
}
