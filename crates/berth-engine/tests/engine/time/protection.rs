//! Minimum runtimes and aging.

use expect_test::expect;

use crate::script::check;

#[test]
fn the_preemptor_acts_when_the_protection_ends() {
    check(
        "queue q cpu=2 within=lower
         rules q min=60 reclaim-min=10
         hold low in=q cpu=2 at=990
         submit high in=q cpu=2 priority=1
         run
         show deadline q
         clock 1049
         clock 1050",
        expect![[r#"
            deadline q: Some(1050)
            at 1049
            at 1050
            preempt low for high: InClusterQueue
        "#]],
    );
}

#[test]
fn a_victim_that_has_run_long_enough_is_taken_instead() {
    check(
        "queue q cpu=2 within=lower
         rules q min=60
         hold fresh in=q cpu=1 at=990
         hold seasoned in=q cpu=1 at=100 priority=1
         submit high in=q cpu=1 priority=2",
        expect![[r#"
            preempt seasoned for high: InClusterQueue
        "#]],
    );
}

#[test]
fn a_subtree_cannot_protect_itself_from_its_cousins() {
    check(
        "cohort left parent=site
         cohort right parent=site
         queue a cohort=left cpu=0
         queue sibling cohort=left cpu=1 reclaim=any
         queue cousin cohort=right cpu=1 reclaim=any
         rules site cohort reclaim-min=20
         rules a reclaim-min=500 min=900
         hold one in=a cpu=1 at=1000
         hold two in=a cpu=1 at=1000
         submit near in=sibling cpu=1
         submit far in=cousin cpu=1
         clock 1020
         run
         finish one
         clock 1499
         clock 1500",
        expect![[r#"
            at 1020
            preempt one for far: InCohortReclamation
            admit far: cpu=1
            at 1499
            at 1500
            preempt two for near: InCohortReclamation
        "#]],
    );
}

#[test]
fn the_end_of_a_protection_is_booked() {
    check(
        "queue q cpu=4 within=lower
         rules q min=100 backfill=true
         hold low in=q cpu=2 at=1000 limit=900
         submit high in=q cpu=4 priority=1
         submit long in=q cpu=1 priority=1 limit=101
         submit short in=q cpu=1 priority=1 limit=100",
        expect![[r#"
            admit short: cpu=1
        "#]],
    );
}

#[test]
fn waiting_raises_the_order_up_to_the_cap() {
    check(
        "queue q cpu=1
         rules q aging=2,100,5
         hold old in=q cpu=1
         submit patient in=q cpu=1 at=1000
         submit middle in=q cpu=1 at=9000 priority=3
         submit top in=q cpu=1 at=9000 priority=6
         clock 1199
         run
         show order q
         clock 1200
         run
         show order q
         clock 8000
         run
         show order q",
        expect![[r#"
            at 1199
            order q: ["top", "middle", "patient"]
            at 1200
            order q: ["top", "patient", "middle"]
            at 8000
            order q: ["top", "patient", "middle"]
        "#]],
    );
}

#[test]
fn aging_causes_no_preemption_by_it_or_of_it() {
    check(
        "queue q cpu=1 within=lower
         rules q aging=10,1,10
         hold old in=q cpu=1 priority=5 at=1000
         submit patient in=q cpu=1 at=0
         submit overtaken in=q cpu=1 at=9000 priority=5
         clock 1001
         finish old
         clock 1002
         submit urgent in=q cpu=1 at=9000 priority=11",
        expect![[r#"
            at 1001
            admit patient: cpu=1
            at 1002
            preempt patient for urgent: InClusterQueue
        "#]],
    );
}
