//! Berth's own annotations.

use berth_api::annotations::{self, Aging, Policy, faults, new_faults};
use berth_api::{Map, Quantity, SmolStr};
use serde_json::json;

fn one(key: &str, value: &str) -> Map<SmolStr> {
    Map::from([(format!("berth/{key}").into(), value.into())])
}

#[test]
fn values_are_read_on_one_line_or_as_yaml() {
    let read = |key, value| policy("ClusterQueue", &one(key, value));
    assert_eq!(read("min-runtime", "1m0.5s").min_runtime, Some(61));
    assert_eq!(
        read("aging", "step: 2, every: 1h, max: 9").aging,
        Some(Aging { step: 2, every: 3600, max: 9 })
    );
    for text in [
        "nvidia.com/gpu: 5000, cpu: 500m",
        "{cpu: 0.5, nvidia.com/gpu: '5k'}",
        "cpu: 500m\nnvidia.com/gpu: 5000\n",
    ] {
        let hours = [("cpu", 500), ("nvidia.com/gpu", 5_000_000)]
            .map(|(name, milli)| (name.into(), Quantity::from_milli(milli)));
        assert_eq!(read("budget-per-month", text).budget_per_month, hours.into(), "{text}");
    }
}

#[test]
fn a_fault_names_the_key_the_cause_and_the_accepted_form() {
    let reservation =
        "[{from: 2027-01-02T00:00:00Z, until: 2027-01-01T00:00:00Z, flavor: a, resources: {cpu: 1}}]";
    for (kind, key, value, part) in [
        ("ClusterQueue", "backfill", "yes", r#"the accepted form is "true" or "false""#),
        (
            "ClusterQueue",
            "backfil",
            "true",
            "a ClusterQueue takes berth/accounting, berth/aging, berth/backfill",
        ),
        ("LocalQueue", "backfill", "true", "may only stand on a ClusterQueue or Cohort"),
        ("Job", "min-runtime", "1h", "may only stand on"),
        ("Cohort", "min-runtime", "-1s", "it is negative"),
        ("Cohort", "default-time-limit", "2w", "such as 90s"),
        ("Cohort", "time-zone", "Europe/Bonn", "there is no such time zone"),
        ("LocalQueue", "on-timeout", "fail", "Fail or Deactivate"),
        ("LocalQueue", "priority-classes", "low, Very High", "Very"),
        ("Cohort", "budget-per-day", "cpu@: 1", "cpu@"),
        ("Cohort", "aging", "step: 1, every: 0s, max: 1", "every: it is zero"),
        ("Cohort", "aging", "step: 1, every: 1s", "max"),
        ("Cohort", "budget-per-day", "5000", "has no value"),
        ("Cohort", "budget-per-day", "cpu: lots", "cpu"),
        ("Cohort", "budget-per-day", "cpu: -1", "it is negative"),
        ("Cohort", "budget-per-day", "", "names no resource"),
        ("ClusterQueue", "reservations", reservation, "[0].until: it is not after from"),
    ] {
        let found = faults(kind, &one(key, value));
        let message = found.first().map(ToString::to_string).unwrap_or_default();
        assert!(message.starts_with(&format!("metadata.annotations[berth/{key}]")), "{key}: {message}");
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn only_a_faulty_budget_has_an_effect() {
    assert_eq!(policy("Cohort", &one("backfill", "yes")), Default::default());
    assert!(policy("LocalQueue", &one("budget-per-week", "cpu")).has_faulty_budget);
    assert!(policy("LocalQueue", &one("budget", "cpu: 1")).has_faulty_budget);
}

#[test]
fn a_stored_fault_blocks_no_other_edit() {
    let with = |value| json!({"metadata": {"annotations": {"berth/backfill": value, "other": value}}});
    assert_eq!(new_faults("Cohort", &with("yes"), Some(&with("yes"))), []);
    assert_eq!(new_faults("Cohort", &with("no"), Some(&with("yes"))).len(), 1);
}

fn policy(kind: &str, annotations: &berth_api::Map<berth_api::SmolStr>) -> Policy {
    annotations::read(kind, annotations).0
}

#[test]
fn aliases_and_great_sizes_are_refused() {
    let cause = |text: &str| {
        faults("LocalQueue", &one("max-running-resources", text)).pop().map(|it| it.cause).unwrap_or_default()
    };
    let resources = |count| Vec::from_iter((0..count).map(|it| format!("r{it}: 1"))).join(", ");
    assert_eq!(cause(&resources(256)), "");
    assert!(cause(&resources(257)).starts_with("it names more than 256 resources"));
    assert!(cause(&resources(10_000)).starts_with("it is longer than 64 KiB"));
    for text in ["cpu: &a 1\nmemory: *a", "<<: {cpu: 1}"] {
        assert!(cause(text).contains("without anchors, aliases and merge keys"), "{text}");
    }
}
