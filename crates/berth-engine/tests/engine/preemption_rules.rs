//! Rules that add victims to those of a queue's policies.

use expect_test::expect;

use crate::script::check;

#[test]
fn a_rule_is_used_only_for_what_the_policies_leave_lacking() {
    check(
        "queue q cpu=3 within=lower rule=spot
         hold low in=q cpu=1
         hold spot in=q cpu=1 priority=9 class=spot
         hold other in=q cpu=1 priority=9
         submit small in=q cpu=1 priority=1
         run
         finish low
         run
         submit large in=q cpu=2 priority=2
         submit huge in=q cpu=3 priority=2",
        expect![[r#"
            preempt low for small: InClusterQueue
            admit small: cpu=1
            preempt small for large: InClusterQueue
            preempt spot for large: ConfigurablePreemption
        "#]],
    );
}

#[test]
fn a_rule_reaches_a_queue_that_does_not_borrow_and_its_victim_does_not_strike_back() {
    for settings in ["", "fair"] {
        check(
            &format!(
                "settings {settings}
                 queue a cohort=lab cpu=1 rule=spot
                 queue b cohort=lab cpu=1 rule=spot
                 hold first in=b cpu=1 class=spot
                 submit second in=a cpu=2 class=spot
                 run
                 requeue first"
            ),
            expect![[r#"
                preempt first for second: ConfigurablePreemption
                admit second: cpu=2
            "#]],
        );
    }
}

#[test]
fn a_rule_for_nodes_frees_no_quota() {
    check(
        "queue q cpu=1 rule=spot only-for-nodes
         hold spot in=q cpu=1 class=spot
         submit waiting in=q cpu=1",
        expect![""],
    );
}
