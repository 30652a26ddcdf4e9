//! One Workload at a time, until its pods are ready.

use expect_test::expect;

use crate::script::check;

#[test]
fn admits_the_next_when_every_holder_is_ready() {
    check(
        "settings block
         queue a cpu=9
         queue b cpu=9
         submit first in=a cpu=1 priority=2
         submit third in=a cpu=1
         submit second in=b cpu=1 priority=1
         run
         show why second
         ready first
         run
         show why third
         finish second",
        expect![[r#"
            admit first: cpu=1
            why second: waiting for all admitted workloads to be in PodsReady condition
            admit second: cpu=1
            why third: waiting for all admitted workloads to be in PodsReady condition
            admit third: cpu=1
        "#]],
    );
}

#[test]
fn head_that_cannot_fit_says_so() {
    check(
        "settings block
         queue q cpu=1
         submit first in=q cpu=1
         submit second in=q cpu=1
         run
         show why second",
        expect![[r#"
            admit first: cpu=1
            why second: couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default, 1 more needed
        "#]],
    );
}
