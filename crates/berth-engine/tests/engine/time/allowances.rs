//! Caps and budgets.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_capped_local_queue_steps_aside_even_in_strict_order() {
    check(
        "queue q cpu=10 strict
         rules q jobs=1
         rules ns/vip jobs=2
         submit a1 in=q from=ns/a cpu=1
         submit a2 in=q from=ns/a cpu=1
         submit v1 in=q from=ns/vip cpu=1
         submit v2 in=q from=ns/vip cpu=1
         run
         show why a2
         finish a1",
        expect![[r#"
            admit a1: cpu=1
            admit v1: cpu=1
            admit v2: cpu=1
            why a2: LocalQueue ns/a may run only 1 job(s) at once
            admit a2: cpu=1
        "#]],
    );
}

#[test]
fn a_cap_on_resources_spans_flavors_and_allows_a_part() {
    check(
        "queue q cpu=2 spot/cpu=9
         rules ns/a cap=5
         submit one in=q from=ns/a cpu=2
         submit wide in=q from=ns/a cpu=1 count=6 min=2
         submit more in=q from=ns/a cpu=1
         run
         show why more",
        expect![[r#"
            admit one: cpu=2
            admit wide: count=3 spot/cpu=3
            why more: LocalQueue ns/a may use only 5 cpu at once
        "#]],
    );
}

#[test]
fn a_filler_leaves_the_booked_workload_its_place_under_the_cap() {
    check(
        "queue q cpu=4
         rules q backfill=true jobs=1
         hold old in=q from=ns/b cpu=2 at=1000 limit=100
         submit big in=q from=ns/a cpu=4
         submit own in=q from=ns/a cpu=1 limit=5
         submit other in=q from=ns/c cpu=1 limit=5",
        expect![[r#"
            admit other: cpu=1
        "#]],
    );
}

#[test]
fn a_job_starts_only_if_its_limit_fits_what_is_left() {
    check(
        "cohort lab
         queue a cohort=lab cpu=9
         queue b cohort=lab cpu=9
         rules lab cohort day=1000
         spent ns/old of=lab cohort amount=300
         submit first in=a cpu=2 limit=200
         submit second in=b cpu=2 limit=200
         submit third in=b cpu=1 limit=300
         run
         show why second
         finish first
         spent ns/old of=lab cohort amount=400
         clock 1001
         spent ns/old of=lab cohort amount=300",
        expect![[r#"
            admit first: cpu=2
            admit third: cpu=1
            why second: Cohort lab has too little left of this day's budget of cpu: the workload needs 0.000111h, and 0.000083h of 0.000278h are left
            at 1001
            admit second: cpu=2
        "#]],
    );
}

#[test]
fn without_a_limit_the_last_second_is_too_little_and_the_next_period_brings_more() {
    check(
        "queue q cpu=9
         rules q day=100
         hold first in=q cpu=1 at=1000
         clock 1099
         submit second in=q cpu=1
         clock 1100
         submit third in=q cpu=1
         run
         show deadline q
         clock 86400",
        expect![[r#"
            at 1099
            at 1100
            deadline q: Some(86400)
            at 86400
            admit second: cpu=1
            admit third: cpu=1
        "#]],
    );
}

#[test]
fn a_budget_or_ledger_that_cannot_be_read_holds_its_jobs_and_no_others() {
    check(
        "queue q cpu=9
         queue r cpu=9
         rules ns/a unreadable
         rules r month=1000
         spent ns/c of=r
         submit held in=q from=ns/a cpu=1
         submit free in=q from=ns/b cpu=1
         submit unsure in=r from=ns/d cpu=1
         run
         show why held
         rules ns/a
         spent ns/c of=r amount=1",
        expect![[r#"
            admit free: cpu=1
            why held: LocalQueue ns/a has a budget, and either that or its usage ledger cannot be read
            admit held: cpu=1
            admit unsure: cpu=1
        "#]],
    );
}

#[test]
fn a_job_is_charged_to_each_period_that_it_spans() {
    check(
        "queue q cpu=9
        rules q day=86400
        spent ns/old of=q amount=80000
        submit two-days in=q cpu=1 limit=172800
        submit too-wide in=q cpu=2 limit=172800
        run
        show why two-days
        show deadline q
        clock 80000
        clock 86399
        run
        show why too-wide",
        expect![[r#"
            why two-days: ClusterQueue q has too little left of this day's budget of cpu: the workload needs 0.023722h, and 0.001778h of 0.024h are left
            deadline q: Some(80000)
            at 80000
            admit two-days: cpu=1
            at 86399
            why too-wide: ClusterQueue q has too little left of this day's budget of cpu: the workload needs 0.000001h, and 0h of 0.024h are left
        "#]],
    );
}

#[test]
fn a_job_without_a_limit_needs_its_notice_and_is_told_in_time() {
    check(
        "queue q cpu=200
        rules q day=324 notice=10
        submit huge in=q cpu=128
        hold small in=q cpu=2 at=1000
        run
        show why huge
        show deadline q
        clock 1151
        run
        show exhausted small
        clock 1152
        run
        show exhausted small",
        expect![[r#"
            why huge: ClusterQueue q has too little left of this day's budget of cpu: the workload needs 0.000533h, and 0.000084h of 0.00009h are left
            deadline q: Some(1152)
            at 1151
            exhausted small: None
            at 1152
            exhausted small: Some(Queue("q"))
        "#]],
    );
}

#[test]
fn a_budget_for_one_flavor_sends_jobs_to_the_next() {
    check(
        "queue q cpu=9 spot/cpu=9
        rules q day=100 on=default
        submit a in=q cpu=1 limit=80
        submit b in=q cpu=1 limit=80
        submit c in=q cpu=1 limit=80 only=default
        run
        show why c",
        expect![[r#"
            admit a: cpu=1
            admit b: spot/cpu=1
            why c: ClusterQueue q has too little left of this day's budget of cpu@default: the workload needs 0.000022h, and 0.000006h of 0.000028h are left
        "#]],
    );
}

#[test]
fn money_is_spent_at_the_price_of_each_moment() {
    check(
        "queue q cpu=9
        price default 0=3.6 1000=36
        rules q day=36000000000000 of=berth/cost
        hold old in=q cpu=1 at=0
        submit dear in=q cpu=1 limit=901
        submit cheap in=q cpu=1 limit=900
        run
        show why dear",
        expect![[r#"
            admit cheap: cpu=1
            why dear: ClusterQueue q has too little left of this day's budget of berth/cost: the workload needs 9.01, and 9 of 10 are left
        "#]],
    );
}
