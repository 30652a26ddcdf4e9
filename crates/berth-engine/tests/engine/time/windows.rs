//! Reservations.

use expect_test::expect;

use crate::script::check;

#[test]
fn others_use_it_only_if_they_end_before_it() {
    check(
        "queue a cohort=lab cpu=4
         queue b cohort=lab cpu=1
         rules a window=1100,1200,4
         submit long in=b cpu=2 limit=101
         submit short in=b cpu=2 limit=100
         submit own in=b cpu=1
         run
         show why long
         finish short
         clock 1100
         submit owner in=a cpu=4
         clock 1150
         finish owner
         clock 1200",
        expect![[r#"
            admit short: cpu=2
            admit own: cpu=1
            why long: couldn't assign flavors to pod set main: the unused cpu in flavor default is kept by a reservation of ClusterQueue a, and this workload would not end before it
            at 1100
            admit owner: cpu=4
            at 1150
            at 1200
            admit long: cpu=2
        "#]],
    );
}

#[test]
fn a_local_queue_has_it_against_its_neighbours_and_the_booked_head() {
    check(
        "queue q cpu=4
         rules q backfill=true window=1000,1200,2 for=ns/class
         submit big in=q from=ns/other cpu=4 limit=10
         submit small in=q from=ns/other cpu=3 limit=10
         submit lesson in=q from=ns/class cpu=2 limit=100
         clock 1100
         finish lesson
         clock 1200",
        expect![[r#"
            admit lesson: cpu=2
            at 1100
            at 1200
            admit big: cpu=4
        "#]],
    );
}

#[test]
fn a_preemptor_makes_room_beside_it() {
    check(
        "queue q cpu=4 within=lower
         rules q window=900,2000,2 for=ns/class
         hold low in=q from=ns/other cpu=2
         submit high in=q from=ns/other cpu=2 priority=1
         clock 1001
         finish low",
        expect![[r#"
            preempt low for high: InClusterQueue
            at 1001
            admit high: cpu=2
        "#]],
    );
}

#[test]
fn its_owner_is_not_preempted_for_one_that_may_not_use_it() {
    check(
        "queue q cpu=4 within=lower
         rules q window=900,2000,2 for=ns/class
         hold student in=q from=ns/class cpu=2
         hold middle in=q from=ns/other cpu=2 priority=1
         submit high in=q from=ns/other cpu=2 priority=2",
        expect![[r#"
            preempt middle for high: InClusterQueue
        "#]],
    );
}

#[test]
fn what_its_owner_uses_beyond_it_can_be_taken() {
    check(
        "queue q cpu=4 within=lower
         rules q window=900,2000,2 for=ns/class
         hold student in=q from=ns/class cpu=4
         submit high in=q from=ns/other cpu=2 priority=1",
        expect![[r#"
            preempt student for high: InClusterQueue
        "#]],
    );
}
