//! Each kind of reason, from a snapshot.

use berth_testbed::fixtures::{
    With, cluster_queue, flavor, local_queue, named, priority_class, quotas, workload,
};
use expect_test::{Expect, expect};
use serde_json::{Value, json};

use super::within;
use crate::Shell;

/// The older ones are admitted first, where they fit.
fn aged(workload: Value, age: i64) -> Value {
    workload
        .with(json!({"metadata": {"creationTimestamp": jiff::Timestamp::from_second(1000 - age).unwrap()}}))
}

fn running(name: &str, queue: &str, pods: i64) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let assignment =
        json!({"name": "main", "count": pods, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": pods}});
    workload(name, queue, pods).with(json!({"status": {
        "admission": {"clusterQueue": queue, "podSetAssignments": [assignment]},
        "conditions": [condition("QuotaReserved"), condition("Admitted")],
    }}))
}

fn queue(name: &str, cores: i64, spec: Value) -> [Value; 2] {
    [cluster_queue(name, &[("plain", cores)]).with_spec(spec), local_queue(name)]
}

fn limited(cores: i64, limit: &str, amount: i64) -> Value {
    let mut groups = quotas(&[("plain", cores)]);
    groups[0]["flavors"][0]["resources"][0][limit] = amount.into();
    groups
}

#[track_caller]
fn check(objects: &[&[Value]], expected: Expect) {
    let shell = Shell::without_cluster();
    shell.save("cluster.json", &[&[flavor("plain")], &objects.concat()[..]].concat());
    expected.assert_eq(
        &shell.pipe(b"", "explain workload/mine --snapshot cluster.json --now 2026-01-01T01:00:00Z"),
    );
}

#[test]
fn names_the_limit_in_the_tree_and_why_each_holder_is_safe() {
    let reclaims = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "LowerPriority"}});
    let lab = json!({"parentName": "school", "resourceGroups": limited(0, "borrowingLimit", 0)});
    check(
        &[
            &[named("Cohort", "lab").with_spec(lab), priority_class("high", 5), priority_class("top", 9)],
            &queue("a", 6, reclaims),
            &queue("b", 1, json!({"cohortName": "lab"})),
            &queue("c", 4, json!({"cohortName": "lab", "resourceGroups": limited(4, "lendingLimit", 1)})),
            &[running("own", "a", 1), within("other", running("greedy", "b", 6)), running("modest", "c", 1)],
            &[workload("mine", "a", 4)],
        ],
        expect![[r#"
            workload/mine is waiting.
              Queue: default/a, ClusterQueue a, cohort school > lab
              Asks: 4 cpu for 4 pods, at priority 0
              Position: 1 of 1
              Starts: unknown

            Why:
              Flavor plain is 3 cpu short: it needs 4, with 1 free.
                The limit is the quota and borrowingLimit of cohort lab. Others' lendingLimit keeps 2 idle.
                6 held in ClusterQueue b by workload/greedy in other.
                  It may not preempt there: its priority is not higher.
                1 held in ClusterQueue a by workload/own.
                  It may not preempt there: a has withinClusterQueue: Never.
                1 held in ClusterQueue c by workload/modest.
                  It may not preempt there: that quota is not borrowed.

            What would help:
              With 1 pod, it would start now on plain. That takes a new job, which gives up this one's place.
              With priority class high, it would start now on plain, preempting workload/greedy in other. That takes a new job, which gives up this one's place.
                labels: {kueue.x-k8s.io/priority-class: "high"}
              If an administrator added 3 cpu of plain to a, it would start now on plain.
                kubectl patch clusterqueue a --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"9"}]'
        "#]],
    );
}

#[test]
fn a_borrower_is_told_that_it_may_not_reclaim() {
    let reclaims = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}});
    let others =
        [queue("b", 1, json!({"cohortName": "lab"})), queue("c", 4, json!({"cohortName": "lab"}))].concat();
    let jobs = [running("own", "a", 3), running("greedy", "b", 6), workload("mine", "a", 2)];
    check(
        &[&queue("a", 4, reclaims), &others, &jobs],
        expect![[r#"
            workload/mine is waiting.
              Queue: default/a, ClusterQueue a, cohort lab
              Asks: 2 cpu for 2 pods, at priority 0
              Position: 1 of 1
              Starts: unknown

            Why:
              Flavor plain is 2 cpu short: it needs 2, with 0 free.
                The limit is all that is shared in cohort lab.
                6 held in ClusterQueue b by workload/greedy.
                  It may not preempt there: a would be borrowing too.
                3 held in ClusterQueue a by workload/own.
                  It may not preempt there: a has withinClusterQueue: Never.

            What would help:
              With 1 pod, it would start now on plain, preempting workload/greedy. That takes a new job, which gives up this one's place.
              If an administrator added 2 cpu of plain to a, it would start now on plain.
                kubectl patch clusterqueue a --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"6"}]'
        "#]],
    );
}

#[test]
fn a_strict_queue_names_its_head() {
    let jobs = [running("old", "a", 2), aged(workload("huge", "a", 4), 9), aged(workload("mine", "a", 1), 0)];
    let strict = queue("a", 4, json!({"queueingStrategy": "StrictFIFO"}));
    check(
        &[&strict, &queue("spare", 1, json!({})), &jobs, &[priority_class("high", 5)]],
        expect![[r#"
            workload/mine is waiting.
              Queue: default/a, ClusterQueue a
              Asks: 1 cpu for 1 pod, at priority 0
              Position: 2 of 2, behind workload/huge
              Starts: unknown

            Why:
              The queue is StrictFIFO, and its head, workload/huge, cannot start yet.

            What would help:
              With priority class high, it would start now on plain. That takes a new job, which gives up this one's place.
                labels: {kueue.x-k8s.io/priority-class: "high"}
              In LocalQueue spare, it would start now on plain. That takes a new job, which gives up this one's place.
                labels: {kueue.x-k8s.io/queue-name: "spare"}
        "#]],
    );
}

#[test]
fn what_can_never_fit_is_told_so_for_each_flavor() {
    let tainted = flavor("spot").with_spec(json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    let mut mine = workload("mine", "a", 1);
    mine["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
        json!("6");
    check(
        &[&[tainted, cluster_queue("a", &[("plain", 4), ("spot", 8)]), local_queue("a"), mine]],
        expect![[r#"
            workload/mine can never start as it is, even if nothing else ran.
              Queue: default/a, ClusterQueue a
              Asks: 6 cpu for 1 pod, at priority 0
              Position: 1 of 1

            Why:
              Flavor plain can never give it 6 cpu, only 4.
                The limit is the quota of ClusterQueue a.
              It does not tolerate the taint spot of flavor spot.

            What would help:
              With 4 cpu for each pod, it would start now on plain. That takes a new job, which gives up this one's place.
                resources: {requests: {cpu: "4"}}  # for a pod's containers together
              With a toleration of the taint spot, it would start now on spot. That takes a new job, which gives up this one's place.
                tolerations: [{key: "spot", operator: Exists}]
              If an administrator added 2 cpu of plain to a, it would start now on plain.
                kubectl patch clusterqueue a --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"6"}]'
        "#]],
    );
}

#[test]
fn a_hold_is_named_with_what_would_follow_it() {
    let gated = workload("mine", "a", 1).annotated("kueue.x-k8s.io/admission-gated-by", "example.com/budget");
    check(
        &[&queue("a", 4, json!({})), &[gated]],
        expect![[r#"
            workload/mine is held back.
              Queue: default/a, ClusterQueue a
              Asks: 1 cpu for 1 pod, at priority 0

            Why:
              Admission is gated by: example.com/budget.

            What would help:
              Once that is lifted, it would start now on plain. Lifting it may take an administrator.
        "#]],
    );
    check(
        &[&queue("a", 4, json!({})), &[workload("mine", "typo", 1)]],
        expect![[r#"
            workload/mine is held back.
              Queue: default/typo
              Asks: 1 cpu for 1 pod, at priority 0

            Why:
              LocalQueue typo doesn't exist.

            What would help:
              In LocalQueue a, it would start now on plain. That takes a new job, which gives up this one's place.
                labels: {kueue.x-k8s.io/queue-name: "a"}
        "#]],
    );
    check(
        &[&queue("a", 4, json!({"stopPolicy": "Hold"})), &[workload("mine", "a", 1)]],
        expect![[r#"
        workload/mine is held back.
          Queue: default/a, ClusterQueue a
          Asks: 1 cpu for 1 pod, at priority 0

        Why:
          ClusterQueue a is inactive: Can't admit new workloads: is stopped.
    "#]],
    );
}

#[test]
fn a_message_cannot_drive_the_terminal() {
    let check_state = json!({"name": "scan", "state": "Retry", "message": "\u{1b}[2Jgone", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let mine = workload("mine", "a", 9).with(json!({"status": {"admissionChecks": [check_state]}}));
    check(
        &[&queue("a", 4, json!({})), &[mine]],
        expect![[r#"
        workload/mine is held back.
          Queue: default/a, ClusterQueue a
          Asks: 9 cpu for 9 pods, at priority 0

        Why:
          Admission check scan says Retry: \u{1b}[2Jgone.
          The workload has failed admission checks.
    "#]],
    );
}

#[test]
fn rules_about_time_give_estimates_and_reasons_of_their_own() {
    let limited = |workload: Value, hours: i64| {
        workload.with_spec(json!({"maximumExecutionTimeSeconds": hours * 3600}))
    };
    let [strict, local] = queue("a", 4, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let setup = [strict.annotated("berth/backfill", "true").annotated("berth/min-runtime", "3h"), local];
    let (old, urgent) = (limited(running("old", "a", 3), 2), json!({"priority": 5}));
    let jobs = [
        old.clone(),
        aged(limited(workload("first", "a", 4), 1), 9),
        aged(limited(workload("mine", "a", 1), 5), 0),
    ];
    check(
        &[&setup, &jobs],
        expect![[r#"
            workload/mine is waiting.
              Queue: default/a, ClusterQueue a
              Asks: 1 cpu for 1 pod, at priority 0
              Position: 2 of 2, behind workload/first
              Starts: no later than 2026-01-01T03:01:00Z

            Why:
              The unused cpu in flavor plain is booked for the first workload of ClusterQueue a, and this one would not end in time.

            What would help:
              With a time limit of 60 minutes, it would start now on plain. That takes a new job, which gives up this one's place.
                labels: {kueue.x-k8s.io/max-exec-time-seconds: "3600"}
        "#]],
    );
    check(
        &[&setup, &[old, workload("mine", "a", 2).with_spec(urgent)]],
        expect![[r#"
            workload/mine is waiting.
              Queue: default/a, ClusterQueue a
              Asks: 2 cpu for 2 pods, at priority 5
              Position: 1 of 1
              Starts: no later than 2026-01-01T02:00:30Z

            Why:
              Flavor plain is 1 cpu short: it needs 2, with 1 free.
                The limit is the quota of ClusterQueue a.
                3 held in ClusterQueue a by workload/old.
                  It may not preempt there yet: the minimum runtime is not over.

            What would help:
              With 1 pod, it would start now on plain. That takes a new job, which gives up this one's place.
              If an administrator added 1 cpu of plain to a, it would start now on plain.
                kubectl patch clusterqueue a --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"5"}]'
        "#]],
    );
}

fn answer(objects: &[&[Value]], question: &str) -> Value {
    let shell = Shell::without_cluster();
    shell.save("cluster.json", &[&[flavor("plain")], &objects.concat()[..]].concat());
    serde_json::from_str(
        &shell.pipe(b"", &format!("{question} cluster.json --now 2026-01-01T01:00:00Z -o json 2>/dev/null")),
    )
    .unwrap()
}

const MINE: &str = "explain workload/mine --snapshot";

#[test]
fn the_nearest_local_queue_is_suggested_first() {
    let queues = ["alpha", "vision", "zeta"].map(|name| queue(name, 1, json!({}))).concat();
    let answer = answer(&[&queues, &[workload("mine", "visoin", 1)]], MINE);
    assert!(answer["suggestions"][0].to_string().contains("vision"), "{answer}");
}

#[test]
fn a_position_follows_the_order_of_backfill() {
    let [team, local] = queue("a", 2, json!({}));
    let limited = |name, seconds, age| {
        aged(workload(name, "a", 1).with_spec(json!({"maximumExecutionTimeSeconds": seconds})), age)
    };
    let jobs =
        [running("full", "a", 2), limited("first", 900, 9), limited("long", 800, 8), limited("mine", 60, 7)];
    let position = |backfill| {
        let queue = [team.clone().annotated("berth/backfill", backfill), local.clone()];
        answer(&[&queue, &jobs], MINE)["position"]["ahead"]["count"].take()
    };
    assert_eq!([position("false"), position("true")], [2, 1]);
}

#[test]
fn a_running_job_names_its_pods_that_find_no_node() {
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available"});
    let pod = berth_testbed::reference("v1", "Pod", "default", "stuck")
        .annotated("kueue.x-k8s.io/workload", "mine")
        .labelled("kueue.x-k8s.io/podset", "main")
        .with(berth_testbed::fixtures::pod_template())
        .with(json!({"metadata": {"uid": "stuck"}, "status": {"phase": "Pending", "conditions": [refusal]}}));
    let about =
        serde_json::from_value(answer(&[&queue("a", 2, json!({})), &[running("mine", "a", 1)]], MINE));
    let mut pods = berth_insight::Objects::default();
    pods.add_stored(pod);
    let told = json!(berth_insight::explain::unschedulable(&about.unwrap(), &pods));
    assert_eq!([&told["pods"]["named"][0]["name"], &told["message"]], ["stuck", "0/3 nodes are available"]);
}

#[test]
fn a_plan_tells_when_a_minimum_runtime_stops_protecting_a_victim() {
    let [team, local] = queue("a", 2, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let queue = [team.annotated("berth/min-runtime", "20m"), local];
    let end = |priority| {
        let jobs =
            [running("low", "a", 2), workload("mine", "a", 1).with_spec(json!({"priority": priority}))];
        let shell = Shell::without_cluster();
        shell.save("cluster.json", &[&[flavor("plain")], &queue[..], &jobs].concat());
        let plan = shell.pipe(b"", "plan -f cluster.json --now 2026-01-01T00:10:00Z -o json 2>/dev/null");
        serde_json::from_str::<Value>(&plan).unwrap()["outcome"]["protectedUntil"].take()
    };
    assert_eq!([end(0), end(1)], [Value::Null, json!("2026-01-01T00:20:00Z")]);
}
