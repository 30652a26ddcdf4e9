//! Later Workloads start only where they do not delay the first.

use expect_test::expect;

use crate::script::check;

#[test]
fn only_what_ends_in_time_or_fits_the_spare_starts() {
    check(
        "queue q cpu=10 strict
         rules q backfill=true
         hold old in=q cpu=4 at=1000 limit=100
         submit big in=q cpu=9 limit=50
         submit long in=q cpu=2 limit=101
         submit endless in=q cpu=1
         submit short in=q cpu=2 limit=100
         submit shorter in=q cpu=2 limit=10
         run
         show why long
         finish short
         finish shorter
         clock 1100
         finish old",
        expect![[r#"
            admit shorter: cpu=2
            admit short: cpu=2
            admit endless: cpu=1
            why long: couldn't assign flavors to pod set main: the unused cpu in flavor default is booked for the first workload of ClusterQueue q, and this one would not end in time
            at 1100
            admit big: cpu=9
        "#]],
    );
}

#[test]
fn the_setting_is_inherited_and_can_be_switched_off_below() {
    check(
        "cohort lab
         rules lab cohort backfill=true
         queue q cohort=lab cpu=4
         hold old in=q cpu=2 at=1000 limit=100
         submit big in=q cpu=4
         submit long in=q cpu=2
         clock 1001
         rules q backfill=false",
        expect![[r#"
            at 1001
            admit long: cpu=2
        "#]],
    );
}

#[test]
fn a_higher_priority_fills_first_and_takes_the_booking_over() {
    check(
        "queue q cpu=6
         rules q backfill=true
         hold a in=q cpu=2 at=1000 limit=100
         hold b in=q cpu=2 at=1000 limit=500
         submit first in=q cpu=4 priority=5
         submit long in=q cpu=2 limit=300 priority=1
         clock 1001
         submit brief in=q cpu=2 limit=10
         submit urgent in=q cpu=6 priority=9",
        expect![[r#"
            at 1001
            admit long: cpu=2
        "#]],
    );
}

#[test]
fn each_resource_and_flavor_is_booked_on_its_own() {
    check(
        "queue q cpu=4 memory=8 spot/cpu=2 spot/memory=8
         rules q backfill=true
         hold old in=q cpu=1 memory=6 at=1000 limit=100
         submit big in=q cpu=3 memory=7
         submit hungry in=q cpu=1 memory=2
         submit modest in=q cpu=1 memory=1",
        expect![[r#"
            admit hungry: spot/cpu=1 spot/memory=2
            admit modest: cpu=1 memory=1
        "#]],
    );
}

#[test]
fn an_overrun_leaves_only_the_spare() {
    check(
        "queue q cpu=6
         rules q backfill=true
         hold late in=q cpu=3 at=900 limit=50
         submit big in=q cpu=5
         submit brief in=q cpu=2 limit=1
         submit small in=q cpu=1
         clock 1001
         finish late",
        expect![[r#"
            admit small: cpu=1
            at 1001
            admit big: cpu=5
        "#]],
    );
}

#[test]
fn behind_a_holder_without_a_limit_only_the_spare_is_used() {
    check(
        "queue q cpu=10
         rules q backfill=true
         hold endless in=q cpu=4
         submit big in=q cpu=8
         submit a in=q cpu=2 limit=5
         submit b in=q cpu=2 limit=5
         clock 1001
         finish a",
        expect![[r#"
            admit a: cpu=2
            at 1001
            admit b: cpu=2
        "#]],
    );
}

#[test]
fn one_that_can_never_start_books_nothing() {
    check(
        "queue q cpu=4 strict
         rules q backfill=true
         hold old in=q cpu=2 at=1000 limit=100
         submit huge in=q cpu=5
         submit stranger in=q cpu=4 foreign
         submit big in=q cpu=4
         submit long in=q cpu=1
         clock 1001
         finish big",
        expect![[r#"
            at 1001
            admit long: cpu=1
        "#]],
    );
}

#[test]
fn a_borrower_respects_the_booking_and_an_owner_need_not() {
    check(
        "queue a cohort=lab cpu=4
         queue b cohort=lab cpu=2
         rules a backfill=true
         hold old in=a cpu=2 at=1000 limit=100
         submit big in=a cpu=6
         submit greedy in=b cpu=3
         submit brief in=b cpu=3 limit=50
         run
         finish brief
         submit owner in=b cpu=2",
        expect![[r#"
            admit brief: cpu=3
            admit owner: cpu=2
        "#]],
    );
}

#[test]
fn the_booking_counts_on_preemption_and_a_filler_never_preempts() {
    check(
        "queue q cpu=6 within=lower
         rules q backfill=true
         hold peer in=q cpu=2 priority=5 at=1000 limit=100
         hold low in=q cpu=2 at=1000 limit=900
         submit big in=q cpu=6 priority=5
         submit middling in=q cpu=2 priority=5 limit=500
         submit wide in=q cpu=4 priority=5 limit=10
         clock 1100
         finish peer
         run
         finish low",
        expect![[r#"
            at 1100
            preempt low for big: InClusterQueue
            admit big: cpu=6
        "#]],
    );
}

#[test]
fn a_filler_may_start_in_part() {
    check(
        "queue q cpu=10
         rules q backfill=true
         hold old in=q cpu=4 at=1000 limit=100
         submit big in=q cpu=8
         submit elastic in=q cpu=1 count=6 min=1",
        expect![[r#"
            admit elastic: count=2 cpu=2
        "#]],
    );
}

#[test]
fn estimates_play_the_timeline_forward() {
    check(
        "queue q cpu=4
         rules q backfill=true
         hold old in=q cpu=3 at=1000 limit=100
         hold other in=q cpu=1 at=1000 limit=20
         submit big in=q cpu=4 limit=50
         submit brief in=q cpu=1 limit=30
         submit endless in=q cpu=4
         submit last in=q cpu=4
         run
         show bounds q
         show starts q",
        expect![[r#"
            bounds q: [("big", 1100), ("brief", 1150), ("endless", 1180)]
            starts q: [("big", 1100), ("brief", 1020), ("endless", 1150)]
        "#]],
    );
}
