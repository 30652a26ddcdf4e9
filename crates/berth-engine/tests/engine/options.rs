//! Settings for preemption that are off by default.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_margin_spares_equals_that_are_barely_newer() {
    let scene = |settings, newer_by: i64| {
        format!(
            "settings {settings}
             queue main cpu=1 within=newer
             hold young in=main cpu=1 at={newer_by}
             submit old in=main cpu=1 at=0"
        )
    };
    check(&scene("age-margin=300", 300), expect![""]);
    for (settings, newer_by) in [("age-margin=300", 301), ("", 1)] {
        check(&scene(settings, newer_by), expect!["preempt young for old: InClusterQueue\n"]);
    }
}

/// Two lenders want their quota back from one borrower.
fn two_preemptors(settings: &str, holders: &str) -> String {
    format!(
        "settings {settings}
         queue left cohort=lab cpu=1 reclaim=any
         queue right cohort=lab cpu=1 reclaim=any
         queue guest cohort=lab cpu=0
         {holders}
         submit a in=left cpu=1
         submit b in=right cpu=1
         run
         show why b"
    )
}

#[test]
fn a_head_whose_victim_is_taken_may_seek_another() {
    let holders = "hold x in=guest cpu=1\nhold y in=guest cpu=1";
    check(
        &two_preemptors("", holders),
        expect![[r#"
        preempt y for a: InCohortReclamation
        why b: Workload has overlapping preemption targets with another workload
    "#]],
    );
    check(
        &two_preemptors("seek-again", holders),
        expect![[r#"
        preempt y for a: InCohortReclamation
        preempt x for b: InCohortReclamation
        why b: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed. Pending the preemption of 1 workload(s)
    "#]],
    );
}

#[test]
fn a_head_that_fits_after_another_heads_preemption_waits_for_it() {
    let script = two_preemptors("seek-again", "hold big in=guest cpu=2") + "\nfinish big";
    check(
        &script,
        expect![[r#"
        preempt big for a: InCohortReclamation
        why b: Workload has overlapping preemption targets with another workload, but will fit after these preemptions complete
        admit a: cpu=1
        admit b: cpu=1
    "#]],
    );
}

#[test]
fn a_head_that_waits_for_another_heads_victim_takes_none_in_its_next_flavor() {
    check(
        "settings seek-again
         queue left cohort=lab spot/cpu=2 reserved/cpu=2 reclaim=any
         queue right cohort=lab spot/cpu=1 reserved/cpu=1 reclaim=any
         queue guest cohort=lab spot/cpu=0 reserved/cpu=0
         hold x in=guest spot/cpu=3
         hold y in=guest reserved/cpu=3
         submit a in=left cpu=2
         submit b in=right cpu=1
         run
         finish x",
        expect![[r#"
            preempt x for a: InCohortReclamation
            admit a: spot/cpu=2
            admit b: spot/cpu=1
        "#]],
    );
}

#[test]
fn a_preemptor_may_go_before_a_later_head_that_wants_its_victim() {
    let scene = |settings| {
        format!(
            "settings {settings}
             queue left cohort=lab cpu=1 reclaim=any
             queue right cohort=lab cpu=1 reclaim=any
             queue guest cohort=lab cpu=0
             hold big in=guest cpu=2
             submit early in=left cpu=1
             run
             submit urgent in=right cpu=1 priority=9
             run
             show why urgent"
        )
    };
    check(
        &scene(""),
        expect![[r#"
        preempt big for early: InCohortReclamation
        why urgent: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed. Pending the preemption of 1 workload(s)
    "#]],
    );
    check(
        &scene("preemptors-first"),
        expect![[r#"
        preempt big for early: InCohortReclamation
        why urgent: Workload has overlapping preemption targets with another workload
    "#]],
    );
}
