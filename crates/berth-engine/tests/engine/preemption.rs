//! Classical and hierarchical preemption.

use expect_test::expect;

use crate::script::check;

#[test]
fn takes_the_lowest_priority_then_the_latest() {
    check(
        "queue q cpu=3 within=lower
         hold old in=q cpu=1
         hold new in=q cpu=1
         hold minor in=q cpu=1 priority=-1 at=-5
         submit a in=q cpu=2 priority=1
         run
         show why a
         requeue minor
         requeue new",
        expect![[r#"
            preempt minor for a: InClusterQueue
            preempt new for a: InClusterQueue
            why a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 2 more needed. Pending the preemption of 2 workload(s)
            admit a: cpu=2
        "#]],
    );
}

#[test]
fn spares_a_victim_that_turns_out_not_to_be_needed() {
    check(
        "queue q cpu=4 within=lower
         hold small in=q cpu=1
         hold large in=q cpu=3 priority=1
         submit a in=q cpu=3 priority=2",
        expect![[r#"
            preempt large for a: InClusterQueue
        "#]],
    );
}

#[test]
fn takes_nobody_if_all_candidates_are_not_enough() {
    check(
        "queue q cpu=4 within=lower
         hold minor in=q cpu=1
         hold major in=q cpu=3 priority=5
         submit a in=q cpu=2 priority=2
         run
         show why a
         finish major",
        expect![[r#"
            why a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 2 more needed
            admit a: cpu=2
        "#]],
    );
}

#[test]
fn older_equal_can_preempt_though_a_newer_one_was_parked() {
    check(
        "queue q cpu=1 within=newer
         hold x in=q cpu=1 at=5
         submit newer in=q cpu=1 at=9
         run
         show counts q
         submit older in=q cpu=1 at=1",
        expect![[r#"
            counts q: (0, 1)
            preempt x for older: InClusterQueue
        "#]],
    );
}

#[test]
fn victims_free_enough_pods() {
    check(
        "queue q cpu=9 pods=2 within=lower
         hold x in=q cpu=1 pods=1
         hold y in=q cpu=1 pods=1
         submit a in=q cpu=1 count=2 priority=1",
        expect![[r#"
            preempt y for a: InClusterQueue
            preempt x for a: InClusterQueue
        "#]],
    );
}

#[test]
fn owner_reclaims_only_what_is_borrowed() {
    check(
        "queue owner cohort=lab cpu=2 reclaim=any
         queue guest cohort=lab cpu=1
         hold x in=guest cpu=1 priority=9
         hold y in=guest cpu=1 priority=9
         hold z in=guest cpu=1 priority=9
         submit too-big in=owner cpu=3
         submit a in=owner cpu=2",
        expect![[r#"
            preempt z for a: InCohortReclamation
            preempt y for a: InCohortReclamation
        "#]],
    );
}

#[test]
fn borrower_preempts_only_up_to_the_threshold() {
    check(
        "cohort lab cpu=2
         queue a cohort=lab cpu=0 reclaim=lower borrowing-up-to=1
         queue b cohort=lab cpu=0
         hold low in=b cpu=1 priority=1
         hold mid in=b cpu=1 priority=2
         submit two in=a cpu=2 priority=9
         submit one in=a cpu=1 priority=8",
        expect![[r#"
            preempt low for one: InCohortReclaimWhileBorrowing
        "#]],
    );
}

#[test]
fn queue_reclaims_its_cohorts_quota_from_outside() {
    check(
        "cohort team parent=root cpu=2
         queue inside cohort=team cpu=0 reclaim=any
         queue outside cohort=root cpu=0
         hold x in=outside cpu=2 priority=9
         submit a in=inside cpu=2",
        expect![[r#"
            preempt x for a: InCohortReclamation
        "#]],
    );
}

#[test]
fn inactive_queue_offers_no_victims() {
    check(
        "queue owner cohort=lab cpu=1 reclaim=any
         queue guest cohort=lab cpu=0 inactive
         hold x in=guest cpu=1
         submit a in=owner cpu=1
         run
         show counts owner
         queue guest cohort=lab cpu=0",
        expect![[r#"
            counts owner: (0, 1)
            preempt x for a: InCohortReclamation
        "#]],
    );
}

#[test]
fn most_used_local_queue_gives_way_first() {
    check(
        "queue q cpu=2 within=lower by-usage
         usage heavy is=5
         hold h in=q cpu=1 from=heavy priority=1
         hold l in=q cpu=1 from=light
         submit a in=q cpu=1 priority=2",
        expect![[r#"
            preempt h for a: InClusterQueue
        "#]],
    );
}

#[test]
fn partial_admission_can_preempt() {
    check(
        "queue q cpu=4 within=lower
         hold minor in=q cpu=2
         hold major in=q cpu=2 priority=9
         submit a in=q cpu=1 count=4 min=1 priority=1
         run
         finish minor",
        expect![[r#"
            preempt minor for a: InClusterQueue
            admit a: count=2 cpu=2
        "#]],
    );
}

#[test]
fn nobody_starts_on_quota_that_a_victim_still_holds() {
    check(
        "cohort lab cpu=1
         queue a cohort=lab cpu=4 within=lower
         queue b cohort=lab cpu=0
         queue c cohort=lab cpu=0
         hold big in=a cpu=4
         submit urgent in=a cpu=2 priority=9
         submit x in=b cpu=1
         submit y in=c cpu=1
         run
         show totals lab",
        expect![[r#"
            preempt big for urgent: InClusterQueue
            admit x: cpu=1
            totals lab: [("default", "cpu", 5, 5)] among ["lab"]
        "#]],
    );
}
