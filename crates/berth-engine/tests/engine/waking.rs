//! The work that an event causes, and the refusals that are reported.

use expect_test::expect;

use crate::script::check;

#[test]
fn equal_workloads_are_evaluated_once_and_refused_once() {
    check(
        "queue q cpu=2
         hold x in=q cpu=2
         submit a in=q cpu=2
         submit b in=q cpu=2
         submit c in=q cpu=2
         run loud
         submit d in=q cpu=2
         run loud
         finish x
         run loud",
        expect![[r#"
            refuse a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 2 more needed
            refuse b likewise
            refuse c likewise
            at rest after 1 cycles
            refuse d likewise
            at rest after 1 cycles
            admit a: cpu=2
            at rest after 2 cycles
        "#]],
    );
}

#[test]
fn release_wakes_only_what_it_can_help() {
    check(
        "queue q cpu=9 gpu=1
         hold x in=q cpu=2
         hold y in=q cpu=7
         hold z in=q gpu=1
         submit large in=q cpu=5
         submit other in=q gpu=1
         submit one in=q cpu=2
         submit two in=q cpu=1 count=2
         run
         finish x
         run loud",
        expect![[r#"
            admit one: cpu=2
            at rest after 1 cycles
        "#]],
    );
}

#[test]
fn release_does_not_wake_a_preemptor_that_it_cannot_help() {
    check(
        "queue q cpu=9 within=lower
         hold minor in=q cpu=1
         hold x in=q cpu=1 priority=5
         hold y in=q cpu=7 priority=5
         submit a in=q cpu=3 priority=1
         run
         finish x
         run loud",
        expect![[r#"
            at rest after 0 cycles
        "#]],
    );
}

#[test]
fn release_does_not_wake_a_queue_that_has_its_fair_share() {
    check(
        "settings fair
         cohort lab cpu=9
         queue a cohort=lab cpu=0 reclaim=any
         queue b cohort=lab cpu=0
         hold x in=a cpu=4
         hold y in=b cpu=4
         hold z in=b cpu=1
         submit more in=a cpu=3
         run
         finish z
         run loud",
        expect![[r#"
            at rest after 0 cycles
        "#]],
    );
}

#[test]
fn another_tree_is_left_alone() {
    check(
        "queue a cpu=1 strict
         queue b cpu=1
         submit blocked in=a cpu=2
         hold x in=b cpu=1
         run
         finish x
         run loud",
        expect![[r#"
            at rest after 0 cycles
        "#]],
    );
}

#[test]
fn equal_inputs_wake_nothing() {
    check(
        "cohort lab cpu=0
         queue q cohort=lab cpu=1 strict weight=NaN
         hold x in=q cpu=1
         submit a in=q cpu=1
         run
         cohort lab cpu=0
         queue q cohort=lab cpu=1 strict weight=NaN
         flavor default
         ready x
         requeue a
         submit behind in=q cpu=1
         run loud",
        expect![[r#"
            at rest after 0 cycles
        "#]],
    );
}

#[test]
fn waiting_preemptor_rests() {
    check(
        "queue q cpu=1 within=lower
         hold x in=q cpu=1
         submit a in=q cpu=1 priority=1
         run loud
         run loud",
        expect![[r#"
            preempt x for a: InClusterQueue
            refuse a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed. Pending the preemption of 1 workload(s)
            at rest after 2 cycles
            at rest after 0 cycles
        "#]],
    );
}

#[test]
fn new_borrower_wakes_an_owner_that_had_no_victims() {
    check(
        "queue owner cohort=lab cpu=2 reclaim=any
         queue guest cohort=lab cpu=2
         queue idle cohort=lab cpu=0 inactive
         hold fixed in=idle cpu=1
         hold x in=guest cpu=2
         submit a in=owner cpu=2
         run
         show counts owner
         submit y in=guest cpu=1 priority=9",
        expect![[r#"
            counts owner: (0, 1)
            admit y: cpu=1
            preempt x for a: InCohortReclamation
        "#]],
    );
}
