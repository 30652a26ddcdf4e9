//! Input that validation would have refused.

use expect_test::expect;

use crate::script::check;

#[test]
fn cohort_cycle_halts_only_its_tree_and_heals() {
    check(
        "cohort egg parent=hen
         cohort hen parent=egg cpu=1
         cohort chick parent=hen
         queue caught cohort=chick cpu=0
         queue healthy cpu=1
         submit a in=caught cpu=1
         submit b in=healthy cpu=1
         run
         show why a
         show path caught
         cohort egg deleted
         run
         show path caught",
        expect![[r#"
            admit b: cpu=1
            why a: Cohorts egg, hen form a cycle
            path caught: [], cycle Some(["egg", "hen"])
            admit a: cpu=1
            path caught: ["chick", "hen", "egg"], cycle None
        "#]],
    );
}

#[test]
fn cohort_may_name_itself() {
    check(
        "cohort me parent=me
         queue q cohort=me cpu=1
         submit a in=q cpu=1
         run
         show path q
         cohort me",
        expect![[r#"
            path q: [], cycle Some(["me"])
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn holder_counts_once_its_queue_exists() {
    check(
        "hold x in=q cpu=2
         submit a in=q cpu=1
         run
         show why a
         queue q cpu=2
         run
         show why a
         queue q deleted
         queue q cpu=2
         run
         show counts q
         finish x",
        expect![[r#"
            why a: ClusterQueue q doesn't exist
            why a: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed
            counts q: (0, 1)
            admit a: cpu=1
        "#]],
    );
}

#[test]
fn missing_and_repeated_flavors() {
    check(
        "queue q absent/cpu=4 spot/cpu=1 absent/cpu=9
         submit a in=q cpu=2
         run
         show why a
         flavor absent",
        expect![[r#"
            why a: couldn't assign flavors to pod set main: flavor absent not found, flavor absent not found, insufficient quota for cpu in flavor spot, previously considered podsets requests (0) + current podset request (2) > maximum capacity (1)
            admit a: absent/cpu=2
        "#]],
    );
}

#[test]
fn zero_and_negative_amounts_make_no_credit() {
    check(
        "queue q cpu=1
         hold credit in=q cpu=-5
         submit none in=q cpu=1 count=0
         submit minus in=q cpu=1 count=-1 min=3
         submit refund in=q cpu=-5
         submit two in=q cpu=2
         submit hollow in=q empty
         run
         show counts q
         show why hollow",
        expect![[r#"
            admit none: count=0 cpu=0
            admit minus: count=0 cpu=0
            admit refund: cpu=0
            counts q: (0, 2)
            why hollow: Workload has no pod sets
        "#]],
    );
}

#[test]
fn huge_amounts_neither_wrap_nor_linger() {
    check(
        &format!(
            "queue q cohort=lab cpu={max}
         hold x in=q cpu={max}
         submit huge in=q cpu={max} count=2147483647 min=1
         submit small in=q cpu=1
         run
         show counts q
         finish x
         run
         show totals lab",
            max = i128::MAX
        ),
        expect![[r#"
            counts q: (0, 2)
            admit small: cpu=1
            totals lab: [("default", "cpu", 18889465931478580854784, 1)] among ["lab"]
        "#]],
    );
}

#[test]
fn deep_tree_needs_no_deep_stack() {
    let chain: String = (1..3000).map(|level| format!("cohort c{} parent=c{level}\n", level - 1)).collect();
    for settings in ["", "fair"] {
        check(
            &format!(
                "settings {settings}
                 {chain}
                 queue deep cohort=c0 cpu=1 reclaim=any
                 queue top cohort=c2999 cpu=0
                 hold x in=top cpu=1
                 submit a in=deep cpu=1"
            ),
            expect![["preempt x for a: InCohortReclamation\n"]],
        );
    }
}
