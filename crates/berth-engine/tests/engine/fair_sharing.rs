//! Shares, the tournament, and fair preemption.

use expect_test::expect;

use crate::script::check;

#[test]
fn share_is_the_dominant_resource_over_the_weight() {
    check(
        "settings fair
         cohort team parent=root
         cohort root cpu=10 memory=10
         queue a cohort=team cpu=0 memory=0 weight=2
         queue free cohort=root cpu=0 weight=0
         hold x in=a cpu=1 memory=4
         show share a
         show share team
         show share root
         show share free
         hold y in=free cpu=1
         show share free",
        expect![[r#"
            share a: Some(200.0)
            share team: Some(400.0)
            share root: Some(0.0)
            share free: Some(0.0)
            share free: Some(inf)
        "#]],
    );
}

#[test]
fn lowest_share_with_its_head_goes_first() {
    check(
        "settings fair
         cohort lab cpu=4
         queue rich cohort=lab cpu=0
         queue poor cohort=lab cpu=0
         hold x in=rich cpu=2
         submit r in=rich cpu=2 priority=9
         submit p in=poor cpu=2",
        expect![[r#"
            admit p: cpu=2
        "#]],
    );
}

#[test]
fn cohorts_compete_by_their_own_shares() {
    check(
        "settings fair
         cohort root cpu=4
         cohort busy parent=root
         cohort calm parent=root
         queue a cohort=busy cpu=0
         queue b cohort=busy cpu=0
         queue c cohort=calm cpu=0
         hold x in=a cpu=2
         hold y in=c cpu=1
         submit in-busy in=b cpu=1
         submit in-calm in=c cpu=1",
        expect![[r#"
            admit in-calm: cpu=1
        "#]],
    );
}

#[test]
fn preempts_until_shares_are_even() {
    check(
        "settings fair
         cohort lab cpu=4
         queue a cohort=lab cpu=0
         queue b cohort=lab cpu=0 reclaim=any
         hold a1 in=a cpu=1
         hold a2 in=a cpu=1
         hold a3 in=a cpu=1
         hold a4 in=a cpu=1
         submit b1 in=b cpu=1
         submit b2 in=b cpu=1
         submit b3 in=b cpu=1
         run
         requeue a4
         run
         requeue a3
         run
         show share a
         show share b",
        expect![[r#"
            preempt a4 for b1: InCohortFairSharing
            admit b1: cpu=1
            preempt a3 for b2: InCohortFairSharing
            admit b2: cpu=1
            share a: Some(500.0)
            share b: Some(500.0)
        "#]],
    );
}

#[test]
fn final_share_strategy_spares_one_large_holder() {
    check(
        "settings fair-final
         cohort lab cpu=4
         queue a cohort=lab cpu=0
         queue b cohort=lab cpu=0 reclaim=any
         hold large in=a cpu=4
         submit small in=b cpu=1
         run
         show why small",
        expect![[r#"
            why small: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed
        "#]],
    );
}

#[test]
fn initial_share_strategy_takes_it() {
    check(
        "settings fair-initial
         cohort lab cpu=4
         queue a cohort=lab cpu=0
         queue b cohort=lab cpu=0 reclaim=any
         hold large in=a cpu=4
         submit small in=b cpu=1",
        expect![[r#"
            preempt large for small: InCohortFairSharing
        "#]],
    );
}

#[test]
fn weight_zero_loses_what_it_borrows_but_not_its_own() {
    check(
        "settings fair
         cohort lab cpu=1
         queue free cohort=lab cpu=1 weight=0
         queue b cohort=lab cpu=0 reclaim=any
         hold x in=free cpu=1
         hold y in=free cpu=1
         submit two in=b cpu=2
         submit one in=b cpu=1",
        expect![[r#"
            preempt y for one: InCohortFairSharing
        "#]],
    );
}

#[test]
fn queue_within_its_quota_reclaims_whatever_the_shares() {
    check(
        "settings fair
         cohort root memory=10
         queue a cohort=root cpu=2 memory=0 reclaim=any
         queue b cohort=root cpu=0 weight=100
         hold hog in=a memory=9
         hold x in=b cpu=2
         submit own in=a cpu=2",
        expect![[r#"
            preempt x for own: InCohortReclamation
        "#]],
    );
}

#[test]
fn victim_must_still_be_fair_once_spare_ones_are_restored() {
    check(
        "settings fair-final
         queue free cohort=lab cpu=2 weight=0 within=lower reclaim=any
         queue b cohort=lab cpu=1
         hold minor in=free cpu=1
         hold x in=b cpu=2
         submit a in=free cpu=2 priority=1
         run
         show why a",
        expect![[r#"
            why a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 2 more needed
        "#]],
    );
}

#[test]
fn with_its_own_victims_first_a_preemptor_reaches_the_borrowers() {
    let script = |settings| {
        format!(
            "settings {settings}
             queue a cohort=lab cpu=4 within=lower reclaim=any
             queue b cohort=lab cpu=0
             hold a1 in=a cpu=1
             hold a2 in=a cpu=1
             hold b1 in=b cpu=1
             hold b2 in=b cpu=1
             submit large in=a cpu=4 priority=5"
        )
    };
    check(&script("fair"), expect![""]);
    check(
        &script("fair own-first"),
        expect![[r#"
        preempt a2 for large: InClusterQueue
        preempt a1 for large: InClusterQueue
        preempt b2 for large: InCohortFairSharing
        preempt b1 for large: InCohortFairSharing
    "#]],
    );
}

#[test]
fn with_refill_a_queue_of_low_share_does_not_wait_a_cycle_for_each_job() {
    let script = |settings| {
        format!(
            "settings {settings}
             cohort lab cpu=6
             queue poor cohort=lab cpu=0
             queue rich cohort=lab cpu=0
             hold old in=rich cpu=4
             submit p1 in=poor cpu=1
             submit p2 in=poor cpu=1
             submit r1 in=rich cpu=1"
        )
    };
    check(
        &script("fair"),
        expect![[r#"
        admit p1: cpu=1
        admit r1: cpu=1
    "#]],
    );
    check(
        &script("fair refill"),
        expect![[r#"
        admit p1: cpu=1
        admit p2: cpu=1
    "#]],
    );
}
