//! Choosing among flavors.

use expect_test::expect;

use crate::script::check;

#[test]
fn each_resource_group_gets_its_own_flavor() {
    check(
        "queue q spot/cpu=1 reserved/cpu=4 default/gpu=2
         submit a in=q cpu=2 gpu=1",
        expect![[r#"
            admit a: reserved/cpu=2 gpu=1
        "#]],
    );
}

#[test]
fn an_empty_pod_set_takes_a_flavor_that_could_hold_a_pod_even_if_that_is_full() {
    check(
        "flavor small
         flavor large
         queue q small/cpu=1 large/cpu=4
         submit full in=q cpu=4
         run
         submit idle in=q cpu=2 count=0
         submit huge in=q cpu=5 count=0
         submit headed in=q cpu=1 + cpu=5 count=0
         run
         show why huge",
        expect![[r#"
            admit full: large/cpu=4
            admit idle: count=0 large/cpu=0
            admit headed: small/cpu=1 + count=0 small/cpu=0
            why huge: couldn't assign flavors to pod set main: insufficient quota for cpu in flavor large, previously considered podsets requests (0) + current podset request (5) > maximum capacity (4), insufficient quota for cpu in flavor small, previously considered podsets requests (0) + current podset request (5) > maximum capacity (1)
        "#]],
    );
}

#[test]
fn a_workload_can_be_held_to_one_flavor() {
    check(
        "queue q reserved/cpu=4 spot/cpu=1
         submit a in=q cpu=1 only=spot
         submit b in=q cpu=1 only=spot
         submit c in=q cpu=1 only=other
         run
         show why b
         show why c",
        expect![[r#"
            admit a: spot/cpu=1
            why b: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor spot, 1 more needed
            why c: couldn't assign flavors to pod set main: flavor other not found
        "#]],
    );
}

#[test]
fn taint_needs_a_toleration_from_the_pod_or_the_flavor() {
    check(
        "flavor spot taint:spot=yes
         queue q spot/cpu=4
         submit plain in=q cpu=1
         submit tolerant in=q cpu=1 tolerate:spot=yes
         run
         show why plain
         flavor spot taint:spot=yes tolerate:spot=yes",
        expect![[r#"
            admit tolerant: spot/cpu=1
            why plain: couldn't assign flavors to pod set main: untolerated taint {spot yes NoSchedule <nil>} in flavor spot
            admit plain: spot/cpu=1
        "#]],
    );
}

#[test]
fn only_the_flavors_own_labels_are_matched() {
    check(
        "flavor spot label:zone=a label:cores=8
         flavor reserved label:zone=b
         queue q spot/cpu=9 reserved/cpu=9
         submit selects in=q cpu=1 select:zone=b select:other=x
         submit not-in in=q cpu=1 term:zone=NotIn,a
         submit greater in=q cpu=1 term:cores=Gt,8
         submit less in=q cpu=1 term:cores=Lt,9
         submit either in=q cpu=1 term:zone=In,c term:other=Exists
         submit nowhere in=q cpu=1 term:zone=DoesNotExist
         run
         show why nowhere",
        expect![[r#"
            admit selects: reserved/cpu=1
            admit not-in: reserved/cpu=1
            admit greater: reserved/cpu=1
            admit less: spot/cpu=1
            admit either: spot/cpu=1
            why nowhere: couldn't assign flavors to pod set main: flavor reserved doesn't match node affinity, flavor spot doesn't match node affinity
        "#]],
    );
}

#[test]
fn pod_sets_of_a_group_share_a_flavor() {
    check(
        "queue q spot/cpu=2 reserved/cpu=9
         submit together in=q cpu=1 group=g + cpu=2 group=g
         submit apart in=q cpu=1 + cpu=2",
        expect![[r#"
            admit together: reserved/cpu=1 + reserved/cpu=2
            admit apart: spot/cpu=1 + reserved/cpu=2
        "#]],
    );
}

#[test]
fn borrows_the_first_flavor_unless_told_to_try_the_next() {
    check(
        "cohort lab spot/cpu=9
         queue stops cohort=lab spot/cpu=0 reserved/cpu=1
         queue goes-on cohort=lab spot/cpu=0 reserved/cpu=1 next-if-borrowing
         submit a in=stops cpu=1
         submit b in=goes-on cpu=1",
        expect![[r#"
            admit b: reserved/cpu=1
            admit a: spot/cpu=1
        "#]],
    );
}

#[test]
fn tries_the_next_flavor_before_preempting_unless_told_to_stop() {
    check(
        "queue goes-on spot/cpu=1 reserved/cpu=1 within=lower
         queue stops spot/cpu=1 reserved/cpu=1 within=lower stop-if-preempting
         hold x in=goes-on spot/cpu=1
         hold y in=stops spot/cpu=1
         submit a in=goes-on cpu=1 priority=1
         submit b in=stops cpu=1 priority=1",
        expect![[r#"
            admit a: reserved/cpu=1
            preempt y for b: InClusterQueue
        "#]],
    );
}

#[test]
fn without_fungibility_the_first_fit_wins() {
    check(
        "settings no-fungibility
         queue q spot/cpu=1 reserved/cpu=1 within=lower stop-if-preempting
         hold x in=q spot/cpu=1
         submit a in=q cpu=1 priority=1",
        expect![[r#"
            admit a: reserved/cpu=1
        "#]],
    );
}

#[test]
fn may_prefer_preempting_to_borrowing() {
    check(
        "cohort lab spot/cpu=9
         queue q cohort=lab spot/cpu=0 reserved/cpu=1 within=lower next-if-borrowing prefer-preemption
         hold x in=q reserved/cpu=1
         submit a in=q cpu=1 priority=1",
        expect![[r#"
            preempt x for a: InClusterQueue
        "#]],
    );
}

#[test]
fn scan_resumes_when_the_first_choice_starves_a_later_pod_set() {
    check(
        "flavor spot label:kind=spot
         flavor reserved label:kind=reserved
         queue q spot/cpu=2 reserved/cpu=2
         submit a in=q cpu=2 + cpu=2 select:kind=spot",
        expect![[r#"
            admit a: reserved/cpu=2 + spot/cpu=2
        "#]],
    );
}

#[test]
fn scans_that_never_end_together_do_not_hold_up_the_queue() {
    check(
        "flavor spot label:kind=spot
         flavor reserved label:kind=reserved
         queue q spot/cpu=2 reserved/cpu=2
         submit stuck in=q cpu=2 + cpu=2 select:kind=spot + memory=1
         submit small in=q cpu=1
         run
         show counts q",
        expect![[r#"
            admit small: spot/cpu=1
            counts q: (0, 1)
        "#]],
    );
}
