//! `berth usage` on files.
#![allow(clippy::unwrap_used)]

use std::process::Command;

use berth_testbed::fixtures::{With, workload};
use expect_test::expect;
use serde_json::{Value, json};

/// 2026-01-31, since the epoch.
const DAY: i64 = 20_484;

fn ran(name: &str, pods: i64, from: &str, until: Option<&str>) -> Value {
    let since = |kind, time| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": time});
    let mut conditions = vec![since("QuotaReserved", from), since("Admitted", from)];
    conditions.extend(until.map(|until| since("Finished", until)));
    let granted =
        json!({"name": "main", "count": pods, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": pods}});
    let status = json!({"conditions": conditions, "admission": {"clusterQueue": "team", "podSetAssignments": [granted]}});
    workload(name, "team", pods).with(json!({"metadata": {"uid": name}, "status": status}))
}

fn usage(version: i64, arguments: &str) -> String {
    let series = json!([
        {"clusterQueue": "team", "cohorts": [], "resource": "cpu", "days": [[DAY, 7_200_000]]},
        {"clusterQueue": "=cmd", "cohorts": [], "resource": "memory", "days": [[DAY, 3600_i64 << 30]]},
    ]);
    let recent =
        [json!({"name": "counted", "uid": "counted", "start": DAY * 86_400, "end": DAY * 86_400 + 3600})];
    let ledger = json!({"version": version, "localQueue": "default/team", "horizon": 0, "recent": recent, "series": series});
    let metadata = json!({"name": "berth-usage.default.team", "namespace": "kueue-system", "labels": {"berth/usage-ledger": "true"}});
    let price = json!({"berth/price-per-hour": "cpu: 0.5"});
    let flavor = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor",
        "metadata": {"name": "plain", "annotations": arguments.contains("flavor").then_some(price)}});
    let items = [
        flavor,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ledger.json": ledger.to_string()}}),
        ran("counted", 2, "2026-01-31T00:00:00Z", Some("2026-01-31T01:00:00Z")),
        ran("overnight", 4, "2026-01-31T23:00:00Z", Some("2026-02-01T02:00:00Z")),
        ran("running", 1, "2026-02-01T09:30:00Z", None),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["usage", "--now", "2026-02-01T10:00:00Z", "-f"]).arg(file.path());
    let output = command.args(arguments.split_whitespace()).output().unwrap();
    String::from_utf8(if output.status.success() { output.stdout } else { output.stderr }).unwrap()
}

#[test]
fn each_run_counts_once_in_the_periods_that_it_spans() {
    expect![[r#"
        PERIOD       CLUSTERQUEUE   NAMESPACE   LOCALQUEUE   RESOURCE   HOURS
        2026-01-01   =cmd           default     team         memory     1.00Gi
        2026-01-01   team           default     team         cpu        6.00
        2026-02-01   team           default     team         cpu        8.50
    "#]]
    .assert_eq(&usage(1, ""));
}

#[test]
fn a_snapshot_counts_a_running_job_until_it_was_taken() {
    let header = json!({"apiVersion": "berth/v1", "kind": "Snapshot", "takenAt": "2026-02-01T11:30:00Z"});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{header}\n{}", ran("running", 3, "2026-02-01T09:30:00Z", None))).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output = command.args(["usage", "-o", "json", "-f"]).arg(file.path()).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["usage"][0]["hours"], 6.0);
}

#[test]
fn csv_keeps_text_from_becoming_a_formula() {
    expect![[r#"
        period,clusterQueue,resource,hours
        2026-01-26,'=cmd,memory,1073741824.000000
        2026-01-26,team,cpu,14.500000
    "#]]
    .assert_eq(&usage(1, "-o csv --by queue --period week"));
}

#[test]
fn json_has_only_the_days_and_columns_asked_for() {
    let report: Value = serde_json::from_str(&usage(1, "-o json --by namespace --from 2026-02-01")).unwrap();
    assert_eq!(
        report,
        json!({"usage": [{"period": "2026-02-01", "namespace": "default", "resource": "cpu", "hours": 8.5}]})
    );
}

#[test]
fn a_ledger_of_a_later_version_is_named_and_refused() {
    let error = usage(3, "");
    assert!(error.contains("berth-usage.default.team") && error.contains("version 3"), "{error}");
}

#[test]
fn the_hours_of_version_1_have_no_flavor_and_no_cost() {
    expect![[r#"
        PERIOD       FLAVOR    RESOURCE   HOURS    COST
        2026-01-01   plain     cpu        4.00     2.00
        2026-01-01   unknown   cpu        2.00     -
        2026-01-01   unknown   memory     1.00Gi   -
        2026-02-01   plain     cpu        8.50     4.25
    "#]]
    .assert_eq(&usage(1, "--by flavor"));
}
