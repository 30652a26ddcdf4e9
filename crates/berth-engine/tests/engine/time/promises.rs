//! Preemptors whose victims are slow do not hold up their queue.

use expect_test::expect;

use crate::script::check;

#[test]
fn all_victims_are_told_at_once_and_what_fits_starts() {
    check(
        "queue owner cohort=lab cpu=2 gpu=1 reclaim=any
        queue guest cohort=lab cpu=0
        rules lab cohort notice=300
        hold x in=guest cpu=1
        hold y in=guest cpu=1
        submit a in=owner cpu=1
        submit b in=owner cpu=1
        submit idle in=owner gpu=1
        run
        show why b
        show totals lab
        requeue x
        run
        requeue y",
        expect![[r#"
            preempt y for a: InCohortReclamation
            preempt x for b: InCohortReclamation
            admit idle: gpu=1
            why b: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed. Pending the preemption of 1 workload(s)
            totals lab: [("default", "cpu", 2, 2), ("default", "gpu", 1, 1)] among ["lab"]
            admit a: cpu=1
            admit b: cpu=1
        "#]],
    );
}

#[test]
fn a_slow_shutdown_holds_up_the_queue_for_two_seconds() {
    check(
        "queue owner cohort=lab cpu=2 reclaim=any
        queue guest cohort=lab cpu=0
        hold x in=guest cpu=1
        hold y in=guest cpu=1
        submit a in=owner cpu=1
        submit b in=owner cpu=1
        run
        show deadline owner
        clock 1002
        run
        finish x
        finish y",
        expect![[r#"
            preempt y for a: InCohortReclamation
            deadline owner: Some(1002)
            at 1002
            preempt x for b: InCohortReclamation
            admit a: cpu=1
            admit b: cpu=1
        "#]],
    );
}

#[test]
fn one_large_victim_serves_several_and_an_owner_takes_a_borrowers_promise() {
    check(
        "queue owner cohort=lab cpu=3 reclaim=any
        queue guest cohort=lab cpu=0
        rules lab cohort notice=300
        hold big in=guest cpu=3
        submit a in=owner cpu=1
        run
        submit borrower in=guest cpu=2
        run
        show why borrower
        submit b in=owner cpu=2
        run
        requeue big",
        expect![[r#"
            preempt big for a: InCohortReclamation
            why borrower: Workload has overlapping preemption targets with another workload, but will fit after these preemptions complete
            admit a: cpu=1
            admit b: cpu=2
        "#]],
    );
}

#[test]
fn a_promise_moves_to_a_flavor_that_comes_free() {
    check(
        "queue q cpu=1 spot/cpu=1 within=lower
        rules q notice=300
        hold x in=q cpu=1
        hold peer in=q spot/cpu=1 priority=5
        submit a in=q cpu=1 priority=5
        run
        finish peer",
        expect![[r#"
            preempt x for a: InClusterQueue
            admit a: spot/cpu=1
        "#]],
    );
}

#[test]
fn a_later_job_takes_an_idle_flavor_over_one_that_is_still_to_come_free() {
    check(
        "queue q cpu=2 spot/cpu=1 within=lower
        rules q notice=300
        hold x in=q cpu=2
        submit a in=q cpu=1 priority=5 only=default
        run
        submit b in=q cpu=1",
        expect![[r#"
            preempt x for a: InClusterQueue
            admit b: spot/cpu=1
        "#]],
    );
}

#[test]
fn a_victim_that_is_spared_is_preempted_again() {
    check(
        "queue q cpu=1 within=lower
        rules q notice=300
        hold x in=q cpu=1
        submit a in=q cpu=1 priority=5
        run
        ready x
        run
        finish x",
        expect![[r#"
            preempt x for a: InClusterQueue
            preempt x for a: InClusterQueue
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn a_strict_queue_tells_all_victims_and_starts_in_order() {
    check(
        "queue q cpu=3 within=lower strict
        rules q notice=300
        hold small in=q cpu=1 at=1
        hold large in=q cpu=2 at=2
        submit first in=q cpu=2 priority=5
        submit second in=q cpu=1 priority=5
        run
        finish small
        clock 1001
        finish large",
        expect![[r#"
            preempt large for first: InClusterQueue
            preempt small for second: InClusterQueue
            at 1001
            admit first: cpu=2
            admit second: cpu=1
        "#]],
    );
}

#[test]
fn a_filler_reclaims_only_if_it_ends_before_the_booking_even_after_the_notice() {
    check(
        "queue owner cohort=lab cpu=4 reclaim=any
        queue guest cohort=lab cpu=0
        rules lab cohort backfill=true notice=100
        hold own in=owner cpu=2 at=1000 limit=500
        hold x in=guest cpu=2 at=1000 limit=9000
        submit wide in=owner cpu=4 limit=50
        submit nearly in=owner cpu=1 limit=450
        clock 1001
        submit brief in=owner cpu=1 limit=300
        run
        finish x",
        expect![[r#"
            at 1001
            preempt x for brief: InCohortReclamation
            admit brief: cpu=1
            admit nearly: cpu=1
        "#]],
    );
}

#[test]
fn a_borrower_that_has_only_just_got_quota_is_not_protected() {
    check(
        "queue owner cohort=lab cpu=2 reclaim=any
        queue guest cohort=lab cpu=0
        rules lab cohort reclaim-min=300
        submit a in=owner cpu=1
        submit b in=owner cpu=1
        submit x in=guest cpu=1
        run
        requeue x",
        expect![[r#"
            admit a: cpu=1
            admit x: cpu=1
            preempt x for b: InCohortReclamation
            admit b: cpu=1
        "#]],
    );
}
