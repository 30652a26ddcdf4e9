//! These checkers cover the moves that make room for a gang. Those of `room` count a mover's two places.

use super::{Rest, Step, Verdict, require};
use crate::placement::{MOVING, Placed};
use crate::view::{PODS, Read, WORKLOADS};

pub(super) fn a_mover_gets_the_place_that_was_held(step: &Step) -> Verdict {
    let is_admitted = step.new.is("Admitted") && !step.new.is("Evicted") && step.new.is_live();
    if step.resource != WORKLOADS || !step.old.is(MOVING) || !is_admitted {
        return Ok(());
    }
    let (name, held) = (step.new.name(), step.old.new_places());
    if step.new.is(MOVING) {
        require!(step.new.new_places() == held, "{name} has lost {held:?}");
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
