//! Charging one queue: counts, `pods`, partial admission and uncovered resources.

use expect_test::expect;

use crate::script::check;

#[test]
fn admits_until_quota_runs_out_and_again_on_release() {
    check(
        "queue q cpu=4
         submit a in=q cpu=3
         submit b in=q cpu=2
         run
         show refusal b
         finish a",
        expect![[r#"
            admit a: cpu=3
            refusal b: Unassigned { pod_sets: [PodSetRefusal { name: "main", causes: [Short { flavor: "default", resource: "cpu", missing: 1, limit: QueueQuota("q") }] }], victims: 0 }
            admit b: cpu=2
        "#]],
    );
}

#[test]
fn counts_pods_where_the_queue_covers_them() {
    check(
        "queue q cpu=10 pods=3
         submit a in=q cpu=1 count=2
         submit b in=q cpu=1 count=2
         run
         show why b",
        expect![[r#"
            admit a: count=2 cpu=2 pods=2
            why b: couldn't assign flavors to pod set main: insufficient unused quota for pods in flavor default, 1 more needed
        "#]],
    );
}

#[test]
fn later_pod_sets_count_the_earlier_ones() {
    check(
        "queue q cpu=4
         submit a in=q cpu=3 + cpu=2
         run
         show why a",
        expect![[r#"
            why a: couldn't assign flavors to pod set second: insufficient quota for cpu in flavor default, previously considered podsets requests (3) + current podset request (2) > maximum capacity (4)
        "#]],
    );
}

#[test]
fn uncovered_resource_is_refused_unless_zero() {
    check(
        "queue q cpu=4
         submit a in=q cpu=1 gpu=1
         submit b in=q gpu=0 + cpu=1
         run
         show why a",
        expect![[r#"
            admit b: + cpu=1
            why a: couldn't assign flavors to pod set main: resource gpu unavailable in ClusterQueue
        "#]],
    );
}

#[test]
fn uncovered_resource_can_be_ignored() {
    check(
        "settings ignore-undeclared
         queue q cpu=4
         submit a in=q cpu=1 gpu=1",
        expect![[r#"
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn partial_admission_takes_the_largest_count_that_fits() {
    check(
        "queue q cpu=7
         submit too-big in=q cpu=2 count=9 min=4
         submit a in=q cpu=1 count=8 min=2 + cpu=1 count=4 min=1",
        expect![[r#"
            admit a: count=6 cpu=6 + cpu=1
        "#]],
    );
}

#[test]
fn partial_admission_can_be_switched_off() {
    check(
        "settings no-partial
         queue q cpu=3
         submit a in=q cpu=1 count=4 min=1
         run
         show why a",
        expect![[r#"
            why a: couldn't assign flavors to pod set main: insufficient quota for cpu in flavor default, previously considered podsets requests (0) + current podset request (4) > maximum capacity (3)
        "#]],
    );
}

#[test]
fn shrinking_a_holder_frees_quota() {
    check(
        "queue q cpu=4
         hold a in=q cpu=4
         submit b in=q cpu=2
         run
         show counts q
         hold a in=q cpu=2",
        expect![[r#"
            counts q: (0, 1)
            admit b: cpu=2
        "#]],
    );
}
