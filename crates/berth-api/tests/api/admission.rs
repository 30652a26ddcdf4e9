use berth_api::admission::is_plainly_valid;
use berth_api::admission::{default_object, validate, validate_gated_by, validate_gated_by_update};
use berth_api::documents::decode;
use berth_api::gates::{Gate, Gates};
use berth_api::{Kind, keys};
use serde_json::{Value, json};

use crate::{patched, yaml};

/// Asserts which fields are refused, as the ends of their paths separated by spaces.
#[track_caller]
pub(crate) fn check(kind: Kind, new: &Value, old: Option<&Value>, gates: Gates, expected: &str) {
    let errors = validate(kind, new, old, &gates);
    let expected: Vec<_> = expected.split_whitespace().collect();
    let is_as_expected = errors.len() == expected.len()
        && errors.iter().zip(&expected).all(|(error, end)| error.path.as_str().ends_with(end));
    assert!(is_as_expected, "expected {expected:?}, found {errors:#?} in {new}");
    if let (Kind::Workload, Ok(read), Ok(stored)) = (kind, decode(new), old.map(decode).transpose()) {
        let is_plain = is_plainly_valid(&read, stored.as_ref(), &gates);
        assert!(errors.is_empty() || !is_plain, "the short way allows {new}");
    }
}

#[track_caller]
fn create(kind: Kind, object: &Value, expected: &str) {
    check(kind, object, None, Gates::default(), expected);
}

fn with_quota(quota: &str, rest: &str) -> Value {
    let group =
        format!("{{coveredResources: [cpu], flavors: [{{name: f, resources: [{{name: cpu, {quota}}}]}}]}}");
    yaml(&format!("spec: {{resourceGroups: [{group}], {rest}}}"))
}

fn with_groups(groups: &[(&[String], &[String])]) -> Value {
    let group = |(flavors, resources): &(&[String], &[String])| {
        let quotas: Value = resources.iter().map(|name| json!({"name": name})).collect();
        let flavors: Value = flavors.iter().map(|name| json!({"name": name, "resources": quotas})).collect();
        json!({"coveredResources": resources, "flavors": flavors})
    };
    json!({"spec": {"resourceGroups": groups.iter().map(group).collect::<Value>()}})
}

#[test]
fn defaulting_adds_the_finalizer_once_and_nothing_else() {
    for kind in [Kind::ClusterQueue, Kind::ResourceFlavor] {
        let mut object = yaml("{metadata: {finalizers: [mine]}, spec: {novel: {}}}");
        let expected =
            patched(&object, &format!("metadata: {{finalizers: [mine, {}]}}", keys::IN_USE_FINALIZER));
        for _ in 0..2 {
            default_object(kind, &mut object, &Gates::default()).unwrap();
            assert_eq!(object, expected);
        }
    }
    let mut workload = yaml("spec: {podSets: [{count: 2, minCount: 1}]}");
    default_object(Kind::Workload, &mut workload, &Gates::default()).unwrap();
    assert_eq!(workload, yaml("spec: {podSets: [{count: 2, minCount: 1}]}"));
    default_object(Kind::Workload, &mut workload, &Gates::default().with(Gate::PartialAdmission, false))
        .unwrap();
    assert_eq!(workload, yaml("spec: {podSets: [{count: 2}]}"));
}

#[test]
fn an_object_that_does_not_decode_is_an_error() {
    for &kind in Kind::ALL {
        for mut broken in
            [json!(null), json!("text"), json!([{}, {}, {}]), json!({"metadata": {"finalizers": 5}})]
        {
            assert_eq!(validate(kind, &broken, None, &Gates::default()).len(), 1, "{kind} {broken}");
            assert!(default_object(kind, &mut broken, &Gates::default()).is_err(), "{kind} {broken}");
        }
    }
}

#[test]
fn removing_a_finalizer_is_never_refused() {
    let old = patched(&with_quota("nominalQuota: lots", ""), "metadata: {finalizers: [a, b]}");
    let update = |patch, expected| {
        check(Kind::ClusterQueue, &patched(&old, patch), Some(&old), Gates::default(), expected)
    };
    update("metadata: {finalizers: [b], managedFields: []}", "");
    update("metadata: {finalizers: null}", "");
    update("metadata: {finalizers: [c]}", "nominalQuota");
    update("metadata: {finalizers: [b], labels: {a: b}}", "nominalQuota");
    update("{metadata: {finalizers: [b]}, spec: {cohortName: c}}", "nominalQuota");
    update("spec: {resourceGroups: []}", "");
}

#[test]
fn quotas_must_make_sense() {
    for (quota, has_parent, in_queue, in_cohort) in [
        ("nominalQuota: 1, borrowingLimit: 0, lendingLimit: 1000m", true, "", ""),
        ("nominalQuota: -1m", false, "resources[0].nominalQuota", "nominalQuota"),
        ("borrowingLimit: -1", true, "borrowingLimit", "borrowingLimit"),
        (
            "borrowingLimit: 0, lendingLimit: 0",
            false,
            "borrowingLimit lendingLimit",
            "borrowingLimit lendingLimit",
        ),
        ("nominalQuota: 1G, lendingLimit: 1Gi", true, "lendingLimit", ""),
    ] {
        let parent = if has_parent { "cohortName: c, parentName: c" } else { "" };
        create(Kind::ClusterQueue, &with_quota(quota, parent), in_queue);
        create(Kind::Cohort, &with_quota(quota, parent), in_cohort);
    }
}

#[test]
fn groups_may_not_overlap_or_be_huge() {
    let names: Vec<_> = (0..257).map(|n| format!("n{n}")).collect();
    let (a, b) = (&names[..1], &names[1..2]);
    let queue = |groups: &[(&[String], &[String])], expected| {
        create(Kind::ClusterQueue, &with_groups(groups), expected)
    };
    queue(&[(a, a), (b, b)], "");
    queue(&[(a, a), (b, a)], "[1].coveredResources[0]");
    queue(&[(a, a), (a, b)], "[1].flavors[0].name");
    queue(&[(a, &["no name".to_owned()])], "coveredResources[0]");
    queue(&[(&names, a)], "resourceGroups");
    queue(&[(a, &names)], "resourceGroups");
    queue(&[(&names[..16], &names[..32])], "");
    queue(&[(&names[..16], &names[..33])], "resourceGroups[0]");
    let odd = "spec: {resourceGroups: [{coveredResources: [a, b], flavors: [{resources: [{name: b}]}]}]}";
    create(Kind::Cohort, &yaml(odd), "flavors[0].resources resources[0].name");
}

#[test]
fn policies_must_agree() {
    for (policy, expected) in [
        ("fairSharing: {weight: 0}", ""),
        ("fairSharing: {weight: 1n}", "weight"),
        ("fairSharing: {weight: -1}, namespaceSelector: {matchLabels: {a: 'b c'}}", "weight matchLabels"),
        ("preemption: {borrowWithinCohort: {policy: LowerPriority}}", "policy"),
        ("flavorFungibility: {preference: BorrowingOverPreemption}", "preference"),
        ("flavorFungibility: {preference: BorrowingOverPreemption, whenCanBorrow: TryNextFlavor}", ""),
        ("admissionChecksStrategy: {admissionChecks: [{name: a, onFlavors: [f, g]}]}", "onFlavors[1]"),
    ] {
        create(Kind::ClusterQueue, &with_quota("", policy), expected);
    }
}

#[test]
fn a_stored_unknown_flavor_of_a_check_is_tolerated_until_something_changes() {
    let old = with_quota("", "admissionChecksStrategy: {admissionChecks: [{name: a, onFlavors: [g]}]}");
    let update = |patch, gates, expected| {
        check(Kind::ClusterQueue, &patched(&old, patch), Some(&old), gates, expected)
    };
    update("spec: {stopPolicy: Hold}", Gates::default(), "");
    update("spec: {resourceGroups: []}", Gates::default(), "onFlavors[0]");
    update(
        "spec: {stopPolicy: Hold}",
        Gates::default().with(Gate::RejectUpdatesToCQWithInvalidOnFlavors, true),
        "onFlavors[0]",
    );
}

#[test]
fn concurrent_admission_is_checked_and_fixed() {
    let gates = Gates::default().with(Gate::ConcurrentAdmission, true);
    let policy = "concurrentAdmissionPolicy: {migration: {mode: TryPreferredFlavors, constraints: {lastAcceptableFlavorName: f}}}";
    let queue = with_quota("", policy);
    for (patch, expected) in [
        ("{}", ""),
        (
            "spec: {resourceGroups: [], queueingStrategy: StrictFIFO}",
            "resourceGroups queueingStrategy FlavorName",
        ),
        (
            "spec: {concurrentAdmissionPolicy: {migration: {mode: RetainFirstAdmission}}}",
            "constraints Policy",
        ),
    ] {
        check(Kind::ClusterQueue, &patched(&queue, patch), Some(&queue), gates, expected);
    }
}

#[test]
fn flavors_must_be_well_formed() {
    for (spec, expected) in [
        (
            "{nodeLabels: {a: ''}, nodeTaints: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}], tolerations: [{}]}",
            "",
        ),
        ("{nodeLabels: {a/b/c: x}, tolerations: [{key: '@'}]}", "nodeLabels tolerations[0].key"),
        ("{nodeTaints: [{key: -a, value: 'b c'}]}", "[0].key [0].value"),
        ("{nodeTaints: [{key: a}, {key: a, value: b}]}", "nodeTaints[1]"),
    ] {
        create(Kind::ResourceFlavor, &yaml(&format!("spec: {spec}")), expected);
    }
}

#[test]
fn admission_gates_are_distinct_paths_that_only_shrink() {
    for (value, faults) in
        [(" ", 0), ("a.com/x, a.com/y", 0), ("x", 1), ("a.com/x,", 1), ("a.com/x,a.com/x", 1)]
    {
        assert_eq!(validate_gated_by(Some(value)).len(), faults, "{value}");
    }
    assert_eq!(validate_gated_by(Some(&format!("a.com/{}", "x".repeat(58)))).len(), 1);
    let both = Some("a.com/x, a.com/y");
    for (new, old, faults) in
        [(Some("a.com/y"), both, 0), (None, both, 0), (both, None, 1), (both, Some("a.com/x"), 1)]
    {
        assert_eq!(validate_gated_by_update(new, old).len(), faults, "{old:?} to {new:?}");
    }
}
