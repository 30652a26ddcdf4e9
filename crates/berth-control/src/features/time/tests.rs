use berth_api::SmolStr;
use serde_json::json;

use super::plan_notice;
use crate::base::Source;
use crate::scheduler::Scheduler;
use crate::store::fixtures::{NOW, ago, check_plan, key, status};
use crate::store::{RunningPod, Store};

#[test]
fn a_pod_is_told_when_it_will_be_stopped() {
    let in_a_while = SmolStr::from(ago(-30).to_string());
    let told = format!(r#"Patch Pod: "value":"{in_a_while}""#);
    // Each condition has held for 60 seconds.
    let table = [
        ("far from its limit", "QuotaReserved Admitted", Some(600), None, "nothing"),
        ("near its limit", "QuotaReserved Admitted", Some(90), None, told.as_str()),
        ("told already", "QuotaReserved Admitted", Some(90), Some(&in_a_while), "nothing"),
        (
            "given more time",
            "QuotaReserved Admitted",
            Some(600),
            Some(&in_a_while),
            r#"Patch Pod: "op":"remove""#,
        ),
        ("preempted", "QuotaReserved Admitted Evicted Preempted", None, None, told.as_str()),
        ("evicted otherwise", "QuotaReserved Admitted Evicted", None, None, "nothing"),
    ];
    for (case, conditions, limit, stop_at, expected) in table {
        let mut store = Store::for_test(
            &json!({}),
            &json!({"metadata": {"annotations": {"berth/preemption-notice": "90s"}}}),
        );
        store.add_workload(
            &json!({"spec": {"maximumExecutionTimeSeconds": limit}, "status": status(conditions)}),
        );
        let mut scheduler = Scheduler::new(store.settings());
        scheduler.sync_queue("cq", true, &store);
        scheduler.sync_rules(&store, &Source::ClusterQueue.named("cq"));
        scheduler.sync_policy(&"cq".into());
        let pod = RunningPod { key: &key("p"), workload: &key("w"), stop_at, deleting: false };
        check_plan(case, plan_notice(&store, &scheduler, pod, NOW), expected);
    }
}
