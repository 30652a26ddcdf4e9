use berth_api::convert::{ConvertError, V1BETA1, convert};
use berth_api::gates::{Gate, Gates};
use berth_api::v1beta2::{API_VERSION as V1BETA2, TopologyAssignment, TopologyDomainAssignment};
use berth_api::{Kind, keys};
use rand::RngExt;
use serde_json::{Value, json};

use crate::{patched, seeded, yaml};

fn object(version: &str, kind: &str, body: &str) -> Value {
    patched(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "novel": [0, {}]}), body)
}

fn check_both_ways(kind: &str, older: &str, newer: &str) {
    let (older, newer) = (object(V1BETA1, kind, older), object(V1BETA2, kind, newer));
    assert_eq!(convert(older.clone(), V1BETA2).unwrap(), newer);
    assert_eq!(convert(newer, V1BETA1).unwrap(), older);
}

fn placed(topology: &str) -> String {
    format!("status: {{admission: {{podSetAssignments: [{{topologyAssignment: {topology}}}]}}}}")
}

fn hosts(names: impl IntoIterator<Item = String>, gates: Gates) -> TopologyAssignment {
    let domains: Vec<_> = names
        .into_iter()
        .map(|name| TopologyDomainAssignment { values: vec![name.into()], count: 1 })
        .collect();
    let encoded = TopologyAssignment::encode(vec![keys::HOSTNAME_LABEL.into()], &domains, &gates).unwrap();
    assert_eq!(encoded.decode().unwrap(), domains);
    encoded
}

#[test]
fn moved_fields_convert_both_ways_and_unknown_ones_survive() {
    for kind in Kind::ALL {
        check_both_ways(kind.as_str(), "spec: {novel: ''}", "spec: {novel: ''}");
        check_both_ways(kind.as_str(), "{spec: text, status: 5}", "{spec: text, status: 5}");
    }
    check_both_ways("ClusterQueue", "spec: {cohort: c}", "spec: {cohortName: c}");
    check_both_ways(
        "LocalQueue",
        "status: {flavorUsage: [{name: f}]}",
        "status: {flavorsUsage: [{name: f}]}",
    );
    for source in ["{kubeConfig: {location: s}}", "{clusterProfileRef: {name: p}}"] {
        check_both_ways(
            "MultiKueueCluster",
            &format!("spec: {source}"),
            &format!("spec: {{clusterSource: {source}}}"),
        );
    }
    for (group, kind) in [("kueue.x-k8s.io", "WorkloadPriorityClass"), ("scheduling.k8s.io", "PriorityClass")]
    {
        check_both_ways(
            "Workload",
            &format!("spec: {{priorityClassName: p, priorityClassSource: {group}/{}}}", kind.to_lowercase()),
            &format!("spec: {{priorityClassRef: {{group: {group}, kind: {kind}, name: p}}}}"),
        );
    }
    check_both_ways(
        "Workload",
        "status: {accumulatedPastExexcutionTimeSeconds: 4}",
        "status: {accumulatedPastExecutionTimeSeconds: 4}",
    );
    check_both_ways(
        "Workload",
        &placed(
            "{novel: 1, levels: [b, r], domains: [{values: [b1, r-1-x], count: 2}, {values: [b1, r-22-x], count: 3}]}",
        ),
        &placed(
            "{novel: 1, levels: [b, r], slices: [{domainCount: 2, podCounts: {individual: [2, 3]}, \
             valuesPerLevel: [{universal: b1}, {individual: {prefix: r-, suffix: -x, roots: ['1', '22']}}]}]}",
        ),
    );
}

#[test]
fn one_sided_fields_are_translated_or_dropped() {
    for (kind, from, given, expected) in [
        (
            "ClusterQueue",
            V1BETA1,
            "spec: {admissionChecks: [a], admissionChecksStrategy: {admissionChecks: [{name: b}]}, \
             flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: Preempt}}\nstatus: {pendingWorkloadsStatus: {}}",
            "spec: {admissionChecksStrategy: {admissionChecks: [{name: a}]}, \
             flavorFungibility: {whenCanBorrow: MayStopSearch, whenCanPreempt: MayStopSearch}}\nstatus: {}",
        ),
        ("ClusterQueue", V1BETA2, "spec: {concurrentAdmissionPolicy: {}}", "spec: {}"),
        (
            "Cohort",
            V1BETA1,
            "status: {fairSharing: {admissionFairSharingStatus: {}}}",
            "status: {fairSharing: {}}",
        ),
        ("LocalQueue", V1BETA1, "status: {flavors: []}", "status: {}"),
        ("MultiKueueCluster", V1BETA1, "spec: {kubeConfig: {location: ''}}", "spec: {}"),
        ("Workload", V1BETA1, "spec: {priorityClassName: p, priorityClassSource: ''}", "spec: {}"),
        (
            "Workload",
            V1BETA2,
            "spec: {preemptionGates: [], podSets: [{topologyRequest: {podsetSliceRequiredTopologyConstraints: []}}]}",
            "spec: {podSets: [{topologyRequest: {}}]}",
        ),
    ] {
        let to = if from == V1BETA1 { V1BETA2 } else { V1BETA1 };
        assert_eq!(convert(object(from, kind, given), to).unwrap(), object(to, kind, expected));
    }
}

#[test]
fn what_cannot_be_converted_is_named() {
    assert_eq!(convert(json!({}), "v9"), Err(ConvertError::UnknownTarget("v9".into())));
    let slice =
        |slice: &str| object(V1BETA2, "Workload", &placed(&format!("{{levels: [r], slices: [{slice}]}}")));
    for (given, part) in [
        (json!("text"), "apiVersion"),
        (object(V1BETA2, "Job", "{}"), "kind"),
        (
            slice("{domainCount: 2147483647, valuesPerLevel: [{universal: a}], podCounts: {universal: 1}}"),
            "limit",
        ),
        (
            slice("{domainCount: -1}"),
            "Workload \"x\": status.admission.podSetAssignments[0].topologyAssignment.slices[0]",
        ),
        (slice("{domainCount: 1, podCounts: {universal: 1}}"), "each level"),
        (
            slice(
                "{domainCount: 2, valuesPerLevel: [{individual: {roots: [a]}}], podCounts: {universal: 1}}",
            ),
            "each domain",
        ),
        (slice("{domainCount: 1, valuesPerLevel: [{universal: a}]}"), "podCounts"),
    ] {
        let message = convert(given, V1BETA1).unwrap_err().to_string();
        assert!(message.contains(part), "{message}");
    }
    let ragged = object(V1BETA1, "Workload", &placed("{levels: [b, r], domains: [{values: [b], count: 1}]}"));
    assert!(
        convert(ragged, V1BETA2).unwrap_err().to_string().contains("topologyAssignment.domains[0].values")
    );
}

#[test]
fn the_suffix_keeps_what_the_prefix_could_also_claim() {
    let encoded = hosts(["aba", "ababa"].map(String::from), Gates::default());
    assert_eq!(
        json!(encoded.slices[0].values_per_level[0]),
        yaml("individual: {suffix: aba, roots: ['', ab]}")
    );
}

#[test]
fn hosts_are_cut_into_pools_only_when_that_is_shorter() {
    let pools = |size| {
        ["gpu-pool-one", "other-cpu-pool"]
            .into_iter()
            .flat_map(move |pool| (0..size).map(move |n| format!("{pool}-{n}")))
    };
    assert_eq!(hosts(pools(2), Gates::default()).slices.len(), 1);
    assert_eq!(hosts(pools(50), Gates::default()).slices.len(), 2);
    assert_eq!(
        hosts(pools(50), Gates::default().with(Gate::TASAssignmentsEncodingByHostnamePrefix, false))
            .slices
            .len(),
        1
    );
    // 1,200 racks are more than the 1,000 slices allowed, so the cut is by zone.
    let racks = (0..2400).map(|n| format!("zone{}-rack{}-{n}", n / 1200, n / 2));
    assert_eq!(hosts(racks, Gates::default()).slices.len(), 2);
}

#[test]
fn random_assignments_survive_a_round_trip() {
    let mut random = seeded(3);
    for _ in 0..300 {
        let levels = &["rack", keys::HOSTNAME_LABEL][random.random_range(0..2)..];
        let mut domains = Vec::new();
        for _ in 0..random.random_range(0..12) {
            let count = random.random_range(1..3);
            let mut word = || -> String {
                (0..random.random_range(0..5))
                    .map(|_| ["a", "-", "é", "è", "a-long-pool-name-"][random.random_range(0..5)])
                    .collect()
            };
            domains.push(json!({"values": levels.iter().map(|_| word()).collect::<Value>(), "count": count}));
        }
        let older =
            object(V1BETA1, "Workload", &placed(&json!({"levels": levels, "domains": domains}).to_string()));
        assert_eq!(convert(convert(older.clone(), V1BETA2).unwrap(), V1BETA1).unwrap(), older);
    }
}
