//! Borrowing and lending in cohort trees.

use expect_test::expect;

use crate::script::check;

#[test]
fn borrows_idle_quota_up_to_its_limit() {
    check(
        "queue a cohort=lab cpu=2,borrow=3
         queue b cohort=lab cpu=9
         submit fits in=a cpu=5
         submit over in=a cpu=1
         run
         show refusal over
         show totals lab",
        expect![[r#"
            admit fits: cpu=5
            refusal over: Unassigned { pod_sets: [PodSetRefusal { name: "main", causes: [Short { flavor: "default", resource: "cpu", missing: 1, limit: QueueBorrowing("a") }] }], victims: 0 }
            totals lab: [("default", "cpu", 11, 5)] among ["lab"]
        "#]],
    );
}

#[test]
fn lending_limit_keeps_quota_for_its_owner() {
    check(
        "queue a cohort=lab cpu=0
         queue b cohort=lab cpu=5,lend=2
         submit loan in=a cpu=2
         submit over in=a cpu=1
         run
         submit own in=b cpu=3
         run
         show refusal over",
        expect![[r#"
            admit loan: cpu=2
            admit own: cpu=3
            refusal over: Unassigned { pod_sets: [PodSetRefusal { name: "main", causes: [Short { flavor: "default", resource: "cpu", missing: 1, limit: CohortQuota("lab") }] }], victims: 0 }
        "#]],
    );
}

#[test]
fn quota_crosses_a_tree_within_each_limit() {
    check(
        "cohort left parent=root cpu=0,borrow=2
         cohort right parent=root
         queue capped cohort=left cpu=0
         queue lender cohort=right cpu=10
         submit a in=capped cpu=2
         submit b in=capped cpu=1
         run
         show refusal b
         show path capped",
        expect![[r#"
            admit a: cpu=2
            refusal b: Unassigned { pod_sets: [PodSetRefusal { name: "main", causes: [Short { flavor: "default", resource: "cpu", missing: 1, limit: CohortBorrowing("left") }] }], victims: 0 }
            path capped: ["left", "root"], cycle None
        "#]],
    );
}

#[test]
fn deleting_a_cohort_takes_its_quota_from_its_ancestors() {
    check(
        "cohort team parent=root cpu=4
         queue q cohort=root cpu=1
         show totals root
         cohort team deleted
         submit a in=q cpu=2
         run
         show totals root",
        expect![[r#"
            totals root: [("default", "cpu", 5, 0)] among ["root", "team"]
            totals root: [("default", "cpu", 1, 0)] among ["root"]
        "#]],
    );
}

#[test]
fn moving_a_queue_moves_its_usage() {
    check(
        "cohort old cpu=2
         queue a cohort=old cpu=0
         queue b cohort=old cpu=0
         hold x in=a cpu=2
         submit y in=b cpu=2
         run
         queue a cohort=new cpu=0
         show totals new",
        expect![[r#"
            totals new: [("default", "cpu", 0, 2)] among ["new", "old"]
            admit y: cpu=2
        "#]],
    );
}

#[test]
fn inactive_queue_still_lends_and_uses() {
    check(
        "queue idle cohort=lab cpu=4 inactive
         queue q cohort=lab cpu=0
         hold x in=idle cpu=1
         submit held in=idle cpu=1
         submit a in=q cpu=3
         submit b in=q cpu=1
         run
         show why held",
        expect![[r#"
            admit a: cpu=3
            why held: ClusterQueue idle is inactive
        "#]],
    );
}

#[test]
fn strict_head_keeps_borrowers_off_its_own_quota() {
    check(
        "queue owner cohort=lab cpu=4 strict
         queue guest cohort=lab cpu=0
         hold x in=owner cpu=2
         submit big in=owner cpu=4
         submit loan in=guest cpu=1
         run
         show why loan
         finish big",
        expect![[r#"
            why loan: Workload no longer fits after processing another workload
            admit loan: cpu=1
        "#]],
    );
}

#[test]
fn head_that_gave_way_to_a_parked_one_gets_another_try() {
    check(
        "queue owner cohort=lab spot/cpu=4
         queue guest cohort=lab spot/cpu=0 reserved/cpu=0
         hold x in=owner spot/cpu=2
         submit big in=owner cpu=4
         submit loan in=guest cpu=1",
        expect![[r#"
            admit loan: spot/cpu=1
        "#]],
    );
}
