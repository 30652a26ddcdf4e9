//! Which Workload is the head of a queue, and which head goes first.

use expect_test::expect;

use crate::script::check;

#[test]
fn higher_priority_then_older_then_uid() {
    check(
        "queue q cpu=0
         submit late in=q cpu=1 at=9
         submit b in=q cpu=1 at=5
         submit a in=q cpu=2 at=5
         submit urgent in=q cpu=1 at=20 priority=1
         run
         show order q
         queue q cpu=9",
        expect![[r#"
            order q: ["urgent", "a", "b", "late"]
            admit urgent: cpu=1
            admit a: cpu=2
            admit b: cpu=1
            admit late: cpu=1
        "#]],
    );
}

#[test]
fn best_effort_passes_a_head_that_does_not_fit() {
    check(
        "queue q cpu=2
         submit big in=q cpu=3
         submit small in=q cpu=1
         run
         show counts q",
        expect![[r#"
            admit small: cpu=1
            counts q: (0, 1)
        "#]],
    );
}

#[test]
fn strict_head_blocks_the_rest_until_it_leaves() {
    check(
        "queue q cpu=2 strict
         submit big in=q cpu=3
         submit small in=q cpu=1
         run
         show why small
         show counts q
         finish big",
        expect![[r#"
            why small: Workload is behind the head of its ClusterQueue, which cannot start yet
            counts q: (2, 0)
            admit small: cpu=1
        "#]],
    );
}

#[test]
fn strict_queue_passes_a_foreign_namespace_but_not_an_invalid_head() {
    check(
        "queue q cpu=2 strict
         submit a in=q cpu=1 foreign
         submit b in=q cpu=1 invalid=bad-limits
         submit c in=q cpu=1
         run loud
         submit b in=q cpu=1",
        expect![[r#"
            refuse a: workload namespace doesn't match ClusterQueue selector
            refuse b: bad-limits
            at rest after 3 cycles
            admit b: cpu=1
            admit c: cpu=1
        "#]],
    );
}

#[test]
fn reservation_taken_back_regains_its_place() {
    check(
        "queue q cpu=1
         submit a in=q cpu=1
         submit b in=q cpu=1
         run
         requeue a",
        expect![[r#"
            admit a: cpu=1
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn head_within_its_quota_goes_before_a_borrower() {
    check(
        "queue a cohort=lab cpu=0
         queue b cohort=lab cpu=2
         submit borrower in=a cpu=2 priority=9
         submit owner in=b cpu=2",
        expect![[r#"
            admit owner: cpu=2
        "#]],
    );
}

#[test]
fn priority_between_heads_can_be_switched_off() {
    check(
        "settings no-priority-sorting
         cohort lab cpu=1
         queue a cohort=lab cpu=0
         queue b cohort=lab cpu=0
         submit old in=a cpu=1
         submit urgent in=b cpu=1 priority=9",
        expect![[r#"
            admit old: cpu=1
        "#]],
    );
}

#[test]
fn least_used_local_queue_goes_first() {
    check(
        "queue q cpu=1 by-usage
         usage heavy is=5
         usage light is=1
         submit h1 in=q cpu=1 from=heavy priority=9
         submit l1 in=q cpu=1 from=light
         submit l2 in=q cpu=1 from=light
         run
         show order q
         usage light is=7
         finish l1",
        expect![[r#"
            admit l1: cpu=1
            order q: ["l2", "h1"]
            admit h1: cpu=1
        "#]],
    );
}

#[test]
fn usage_can_replace_a_blocked_strict_head() {
    check(
        "queue q cpu=1 by-usage strict
         submit big in=q cpu=2 from=x
         submit small in=q cpu=1 from=y
         run
         show why small
         usage x is=1",
        expect![[r#"
            why small: Workload is behind the head of its ClusterQueue, which cannot start yet
            admit small: cpu=1
        "#]],
    );
}

#[test]
fn order_follows_a_change_of_mode() {
    check(
        "queue q cpu=0
         usage heavy is=5
         submit h in=q cpu=1 from=heavy
         submit l in=q cpu=1 from=light
         run
         show order q
         queue q cpu=1 by-usage",
        expect![[r#"
            order q: ["h", "l"]
            admit l: cpu=1
        "#]],
    );
}
