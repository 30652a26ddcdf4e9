//! Replays with the settings for each user, whose outcome can be worked out by hand.

use berth_testbed::fixtures::{With, cluster_queue, flavor, local_queue, named};
use serde_json::json;

use super::simulate::jobs;
use crate::Shell;

fn starts(annotation: (&str, &str), rows: &str) -> String {
    let (shell, team) = (Shell::without_cluster(), cluster_queue("team", &[("plain", 4)]));
    shell.save(
        "queues.json",
        &[flavor("plain"), team.annotated(annotation.0, annotation.1), local_queue("team")],
    );
    jobs(&shell, format!("name,user,submit,runtime,pods,priority\n{rows}"), &["start"])
}

#[test]
fn a_user_at_a_cap_holds_up_nobody_else() {
    let rows = "a1,ada,0,100,2,0\na2,ada,1,100,1,0\nb1,bob,2,100,1,0\n";
    assert_eq!(starts(("berth/max-running-jobs-per-user", "1"), rows), "a1 0, a2 100, b1 2");
    assert_eq!(starts(("berth/max-running-resources-per-user", "cpu: 2"), rows), "a1 0, a2 100, b1 2");
    assert_eq!(starts(("berth/max-running-resources-per-user", "cpu: 3"), rows), "a1 0, a2 1, b1 2");
}

#[test]
fn of_equal_priorities_the_user_who_has_used_least_goes_first() {
    let rows = |priority| format!("a1,ada,0,1000,4,0\na2,ada,1,100,4,{priority}\nb1,bob,2,100,4,0\n");
    assert_eq!(starts(("berth/fair-share-by", "None"), &rows(0)), "a1 0, a2 1000, b1 1100");
    assert_eq!(starts(("berth/fair-share-by", "User"), &rows(0)), "a1 0, a2 1100, b1 1000");
    assert_eq!(starts(("berth/fair-share-by", "User"), &rows(1)), "a1 0, a2 1000, b1 1100");
}

#[test]
fn a_past_borrower_yields_until_that_has_faded_and_never_within_its_quota() {
    let last_two = |half_life: &str, own_cores| {
        let shell = Shell::without_cluster();
        let team =
            |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}));
        let lab = named("Cohort", "lab").annotated("berth/fair-share-half-life", half_life);
        let teams = [team("heavy", own_cores), team("light", 0), team("lender", 4 - own_cores)];
        let queues = ["heavy", "light", "lender"].map(local_queue);
        shell.save("queues.json", &[&[flavor("plain"), lab][..], &teams, &queues].concat());
        let trace = "name,queue,submit,runtime,pods\npast,heavy,0,3600,4\nblock,lender,3700,86400,4\n\
            h,heavy,4000,10,3\nl,light,4001,10,3\n";
        jobs(&shell, trace, &["start"]).split_once("block 3700, ").unwrap().1.to_owned()
    };
    assert_eq!(last_two("7d", 0), "h 90110, l 90100");
    assert_eq!(last_two("10m", 0), "h 90100, l 90110");
    assert_eq!(last_two("7d", 3), "h 90100, l 90110");
}
