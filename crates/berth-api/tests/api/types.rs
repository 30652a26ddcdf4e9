use berth_api::documents::decode;
use berth_api::field::{FieldError, Path, summarize};
use berth_api::meta::LabelSelector;
use berth_api::v1beta2::{ClusterQueue, FlavorFungibilityPolicy, QueueingStrategy, Workload};
use berth_api::{Map, Quantity, names};
use serde_json::json;

use crate::yaml;

#[test]
fn missing_and_null_fields_take_the_defaults_of_the_crd() {
    let text = "{metadata: {labels: null}, spec: {active: null, novel: 1, podSets: [{}, {name: null, count: 0}]}, status: null}";
    let spec = decode::<Workload>(&yaml(text)).unwrap().spec;
    assert!(spec.active);
    assert_eq!(
        spec.pod_sets.iter().map(|it| (it.name.as_str(), it.count)).collect::<Vec<_>>(),
        [("main", 1), ("main", 0)]
    );

    let spec = decode::<ClusterQueue>(&yaml("spec: {queueingStrategy: '', fairSharing: {}}")).unwrap().spec;
    assert_eq!(spec.queueing_strategy, QueueingStrategy::BestEffortFIFO);
    assert_eq!(spec.flavor_fungibility.when_can_preempt, FlavorFungibilityPolicy::TryNextFlavor);
    assert_eq!(spec.fair_sharing.unwrap().weight, Quantity::ONE);
}

#[test]
fn empty_fields_are_written_only_when_required() {
    let status = yaml(
        "{schedulingStats: {evictions: [{reason: Preempted, underlyingCause: '', count: 0}]}, conditions: \
         [{type: Admitted, status: 'False', reason: R, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}]}",
    );
    let workload: Workload = decode(&json!({"status": status})).unwrap();
    assert_eq!(json!(workload), json!({"metadata": {}, "spec": {"active": true}, "status": status}));
}

#[test]
fn a_decoding_error_names_the_field() {
    let error = decode::<ClusterQueue>(&yaml(
        "spec: {resourceGroups: [{flavors: [{resources: [{nominalQuota: 1GB}]}]}]}",
    ));
    assert_eq!(
        error.unwrap_err().to_string(),
        "spec.resourceGroups[0].flavors[0].resources[0].nominalQuota: Invalid value: \
         \"1GB\" is not a quantity, such as 2, 500m, 16Gi or 1e6"
    );
    let error = decode::<ClusterQueue>(&yaml("spec: {stopPolicy: Pause}")).unwrap_err();
    assert!(error.to_string().ends_with("expected one of None, Hold, HoldAndDrain"), "{error}");
}

#[test]
fn selectors_match_and_are_checked() {
    let labels = Map::from([("team".into(), "a".into())]);
    for (term, matches, fault) in [
        ("{key: team, operator: In, values: [a, b]}", true, None),
        ("{key: team, operator: NotIn, values: [a]}", false, None),
        ("{key: tier, operator: NotIn, values: [a]}", true, None),
        ("{key: tier, operator: DoesNotExist}", true, None),
        ("{key: team, operator: Exists, values: [a]}", true, Some("values")),
        ("{key: team, operator: In}", false, Some("values")),
        ("{key: team, operator: In, values: ['a b']}", false, Some("values[0]")),
        ("{key: team, operator: Gt}", false, Some("operator")),
        ("{key: a/b/c, operator: Exists}", false, Some("key")),
    ] {
        let selector: LabelSelector = decode(&yaml(&format!("matchExpressions: [{term}]"))).unwrap();
        assert_eq!(selector.matches(&labels), matches, "{term}");
        let found = selector.validate(&Path::default()).pop().map(|error| error.path.to_string());
        assert_eq!(found, fault.map(|field| format!("matchExpressions[0].{field}")), "{term}");
    }
    assert!(LabelSelector::default().matches(&labels));
    assert!(!decode::<LabelSelector>(&yaml("matchLabels: {team: b}")).unwrap().matches(&labels));
}

#[test]
fn names_follow_the_rules_of_kubernetes() {
    fn check(rule: fn(&str) -> Result<(), String>, good: &[&str], bad: &[&str]) {
        good.iter().for_each(|text| assert_eq!(rule(text), Ok(()), "{text}"));
        bad.iter().for_each(|text| assert!(rule(text).is_err(), "{text}"));
    }
    let (longest, too_long) = (&"a".repeat(63), &"a".repeat(64));
    check(names::dns_label, &["0a-b", longest], &["", "A", "a.b", "a-", too_long]);
    check(names::dns_1035_label, &["a0"], &["0a"]);
    check(names::dns_subdomain, &["a.b-c", too_long], &["", "a..b", "a.-b", "a_b", &"a".repeat(254)]);
    check(
        names::qualified_name,
        &["A_b.c", "nvidia.com/gpu"],
        &["", "/a", "a/", "A.com/b", "a/b/c", "é", too_long],
    );
    check(names::label_value, &["", "A_b", longest], &["_a", "a b", too_long]);
    check(names::domain_prefixed_path, &["a.com/b/c"], &["a.com", "a.com/", "/b", "a.com/b c"]);
}

#[test]
fn errors_print_as_kubernetes_prints_them() {
    let path = Path::root("spec").child("sets").index(1).key("a\nb");
    let errors = [FieldError::invalid(&path, "x\"", "cause"), FieldError::not_supported("k", 1, &["a", "b"])];
    assert_eq!(
        summarize(&errors),
        r#"[spec.sets[1][a\nb]: Invalid value: "x\"": cause, k: Unsupported value: 1: supported values: "a", "b"]"#
    );
    assert_eq!(summarize(&[FieldError::required("k", "")]), "k: Required value");
    assert!(FieldError::immutable("k", "é".repeat(100_000)).to_string().len() < 600);
}
