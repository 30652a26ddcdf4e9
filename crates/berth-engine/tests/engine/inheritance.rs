//! A Workload that replaces another, as a larger slice of an elastic job does.

use expect_test::expect;

use crate::script::check;

#[test]
fn needs_room_only_for_the_difference_and_is_granted_the_whole() {
    check(
        "queue q cpu=5
         submit small in=q cpu=1 count=3
         run
         submit huge in=q cpu=1 count=6 replaces=small holds:cpu=3
         submit large in=q cpu=1 count=5 replaces=small holds:cpu=3",
        expect![[r#"
            admit small: count=3 cpu=3
            admit large: count=5 cpu=5
        "#]],
    );
}

#[test]
fn keeps_its_flavor_though_another_has_room() {
    check(
        "queue q spot/cpu=2 reserved/cpu=10
         submit small in=q cpu=1 count=2
         run
         submit large in=q cpu=1 count=3 replaces=small holds:spot/cpu=2",
        expect![[r#"
            admit small: count=2 spot/cpu=2
        "#]],
    );
}

#[test]
fn preempts_others_but_never_what_it_replaces() {
    check(
        "queue q cpu=4 within=lower
         submit other in=q cpu=2 priority=1
         submit small in=q cpu=1 count=2
         run
         submit large in=q cpu=1 count=4 priority=9 replaces=small holds:cpu=2",
        expect![[r#"
            admit other: cpu=2
            admit small: count=2 cpu=2
            preempt other for large: InClusterQueue
        "#]],
    );
}
