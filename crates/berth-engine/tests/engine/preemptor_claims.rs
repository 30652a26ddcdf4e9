//! What happens between a preemption and the admission that it is for.

use expect_test::expect;

use crate::script::check;

#[test]
fn freed_quota_waits_for_the_slower_victim() {
    check(
        "queue owner cohort=lab cpu=2 reclaim=any
         queue guest cohort=lab cpu=0
         hold quick in=guest cpu=1 priority=9
         hold slow in=guest cpu=1 priority=9
         submit a in=owner cpu=2
         run
         requeue quick
         run
         show why quick
         show why a
         requeue slow",
        expect![[r#"
            preempt slow for a: InCohortReclamation
            preempt quick for a: InCohortReclamation
            why quick: Workload no longer fits after processing another workload
            why a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 2 more needed. Pending the preemption of 1 workload(s)
            admit a: cpu=2
        "#]],
    );
}

#[test]
fn preemptor_goes_before_a_victim_that_outranks_it() {
    check(
        "cohort team parent=root cpu=2
         queue owner cohort=root cpu=0 reclaim=lower borrowing-up-to=5
         queue guest cohort=team cpu=0
         hold x in=guest cpu=3
         submit a in=owner cpu=1 priority=9
         run
         submit x in=guest cpu=2",
        expect![[r#"
            preempt x for a: InCohortReclaimWhileBorrowing
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn waiting_preemptor_keeps_its_place() {
    check(
        "queue q cpu=2 within=lower
         hold x in=q cpu=2
         submit a in=q cpu=2 priority=1
         run
         submit later in=q cpu=2 priority=2
         run
         show order q
         finish x",
        expect![[r#"
            preempt x for a: InClusterQueue
            order q: ["a", "later"]
            admit a: cpu=2
            preempt a for later: InClusterQueue
        "#]],
    );
}

#[test]
fn waiting_preemptor_keeps_its_place_against_usage() {
    check(
        "queue q cpu=1 within=lower by-usage
         usage heavy is=5
         hold x in=q cpu=1 from=light
         submit a in=q cpu=1 priority=1 from=heavy
         run
         requeue x",
        expect![[r#"
            preempt x for a: InClusterQueue
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn preemptor_that_can_no_longer_fit_yields_its_place() {
    check(
        "queue q cpu=4 within=lower
         hold x in=q cpu=2
         submit a in=q cpu=4 priority=1
         submit small in=q cpu=1
         run
         show why small
         hold major in=q cpu=1 priority=9",
        expect![[r#"
            preempt x for a: InClusterQueue
            why small: Workload is behind the head of its ClusterQueue, which cannot start yet
            admit small: cpu=1
        "#]],
    );
}

#[test]
fn preemption_taken_back_is_decided_again_in_order() {
    check(
        "queue q cpu=2 within=lower
         hold x in=q cpu=2
         submit a in=q cpu=2 priority=1
         run
         submit later in=q cpu=2 priority=2
         ready x",
        expect![[r#"
            preempt x for a: InClusterQueue
            preempt x for later: InClusterQueue
        "#]],
    );
}

#[test]
fn preemptor_keeps_its_claim_if_its_reservation_is_taken_back() {
    check(
        "queue q cpu=1 within=lower by-usage
         usage heavy is=5
         hold x in=q cpu=1 from=light
         submit a in=q cpu=1 priority=1 from=heavy
         run
         requeue x
         run
         requeue a",
        expect![[r#"
            preempt x for a: InClusterQueue
            admit a: cpu=1
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn a_victim_may_preempt_its_preemptor_once_either_has_another_priority() {
    for change in ["submit x in=main cpu=1 priority=9", "hold a in=main cpu=1 priority=-1"] {
        check(
            &format!(
                "queue main cpu=1 within=lower
                 hold x in=main cpu=1
                 submit a in=main cpu=1 priority=5
                 run
                 requeue x
                 run
                 {change}"
            ),
            expect![[r#"
                preempt x for a: InClusterQueue
                admit a: cpu=1
                preempt a for x: InClusterQueue
            "#]],
        );
    }
}

#[test]
fn a_victim_takes_its_own_quota_back_even_from_its_preemptor() {
    check(
        "queue one cohort=lab cpu=2 reclaim=any
        queue two cohort=lab cpu=2 reclaim=any
        hold first in=one cpu=2 at=1
        hold x in=one cpu=2 at=2
        submit a in=two cpu=2 at=9
        run
        requeue x
        run
        hold b in=two cpu=2 at=3 priority=9
        submit first in=one cpu=9",
        expect![[r#"
            preempt x for a: InCohortReclamation
            admit a: cpu=2
            preempt a for x: InCohortReclamation
        "#]],
    );
}

#[test]
fn a_victim_that_reclaims_in_part_takes_no_more_than_that_part() {
    check(
        "queue a cohort=lab cpu=4 reclaim=any
        queue b cohort=lab cpu=4 reclaim=any
        submit x in=a cpu=1 count=5 min=3
        run
        submit y in=b cpu=1 count=5 min=4
        run
        requeue x
        run
        requeue y
        run",
        expect![[r#"
            admit x: count=5 cpu=5
            preempt x for y: InCohortReclamation
            admit y: count=5 cpu=5
            preempt y for x: InCohortReclamation
            admit x: count=3 cpu=3
            admit y: count=5 cpu=5
        "#]],
    );
}
