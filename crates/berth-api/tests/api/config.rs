use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::{ConfigError, PreemptionStrategy, QuotaCheckStrategy, Settings, Tls};
use berth_api::gates::Gate;
use berth_api::{Map, keys};

fn load(version: &str, body: &str) -> Result<Settings, ConfigError> {
    Settings::load(
        KueueVersion::V0_19,
        Some(&format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{body}")),
        None,
        None,
    )
}

fn settings(body: &str) -> Settings {
    load("v1beta2", body).unwrap()
}

/// Each line is the path that an error must name, then the Configuration that is at fault.
fn check_refusals(version: &str, cases: &str) {
    for (path, body) in cases.trim().lines().map(|line| line.trim().split_once(' ').unwrap()) {
        let message = load(version, body).expect_err(body).to_string();
        assert!(message.contains(&format!("{path}: ")), "{body} gave {message}");
    }
}

#[test]
fn no_file_and_empty_sections_give_the_defaults() {
    let default = Settings::default();
    assert_eq!(Settings::load(KueueVersion::V0_19, None, Some(""), None).unwrap(), default);
    let empty = "webhook: {certDir: ''}\nwaitForPodsReady: {timeout: 0s}\nintegrations: {frameworks: []}\ntls:\nfairSharing:";
    assert_eq!(settings(empty), default);
    assert!(default.leader_election.leader_elect && default.metrics.local_queue_metrics.enable);
    assert_eq!((default.webhook.port, default.client_connection.burst), (9443, 500));
    assert_eq!(default.wait_for_pods_ready.unwrap().timeout, Duration::from_mins(30));
}

#[test]
fn defaults_follow_the_settings_they_depend_on() {
    let own = Settings::load(KueueVersion::V0_19, None, None, Some("ops")).unwrap();
    assert_eq!((own.namespace.as_str(), own.leader_election.resource_namespace.as_str()), ("ops", "ops"));
    let manages = |name: &str| {
        own.managed_jobs_namespace_selector
            .matches(&Map::from([(keys::NAMESPACE_NAME_LABEL.into(), name.into())]))
    };
    assert_eq!(["ops", "kube-system", "kueue-system"].map(manages), [false, false, true]);

    let recovery = |body| settings(body).wait_for_pods_ready.unwrap().recovery_timeout;
    assert_eq!(recovery("waitForPodsReady: {timeout: 2m}"), Some(Duration::from_mins(2)));
    assert_eq!(recovery("waitForPodsReady: {recoveryTimeout: 0s}"), None);
    assert!(!settings("metrics: {localQueueMetrics: {}}").metrics.local_queue_metrics.enable);
    let incremental = settings(&format!("multiKueue: {{dispatcherName: {}}}", keys::INCREMENTAL_DISPATCHER));
    assert_eq!(incremental.multi_kueue.incremental_dispatcher_config.unwrap().step_size, 3);
    assert_eq!(
        settings("controller: {cacheSyncTimeout: 5000000000}").controller.cache_sync_timeout.as_secs(),
        5
    );
    let retention =
        settings("objectRetentionPolicies: {workloads: {afterFinished: 0s}}").object_retention_policies;
    assert_eq!(retention.workloads.after_finished, Some(Duration::ZERO));
}

#[test]
fn gates_switch_their_sections_off() {
    let gated = settings(
        "featureGates: {DisableWaitForPodsReady: true, TLSOptions: false, QuotaCheckStrategy: false, AdmissionFairSharing: false}\n\
         tls: {minVersion: VersionTLS13}\nresources: {quotaCheckStrategy: IgnoreUndeclared}\nadmissionFairSharing: {}",
    );
    assert!(gated.gates.enabled(Gate::DisableWaitForPodsReady));
    assert_eq!(
        (gated.wait_for_pods_ready, gated.admission_fair_sharing, gated.tls),
        (None, None, Tls::default())
    );
    assert_eq!(gated.resources.quota_check_strategy, QuotaCheckStrategy::BlockUndeclared);
}

#[test]
fn the_file_is_one_configuration_and_gates_come_from_one_place() {
    let refusal = |text: &str, flag| {
        Settings::load(KueueVersion::V0_19, Some(text), flag, None).unwrap_err().to_string()
    };
    let head = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n";
    assert!(
        refusal(&format!("{head}featureGates: {{}}"), Some("MultiKueue=false"))
            .starts_with("featureGates: Forbidden")
    );
    assert!(refusal(&format!("{head}webhook: {{port: 1, port: 2}}"), None).contains("webhook.port"));
    assert!(refusal(&head.replace("v1beta2", "v1alpha9"), None).contains("v1alpha9"));
    assert!(refusal(&head.replace("Configuration", "ConfigMap"), None).starts_with("kind: "));
    assert_eq!(refusal("", None), "expected one Configuration, found 0 objects");
}

#[test]
fn v1beta1_has_its_own_switches_and_defaults() {
    let off = load(
        "v1beta1",
        "waitForPodsReady: {timeout: 1s}\nfairSharing: {}\nqueueVisibility: {updateIntervalSeconds: 5}",
    );
    assert_eq!(off.unwrap(), Settings { wait_for_pods_ready: None, ..Settings::default() });
    let on = load(
        "v1beta1",
        "waitForPodsReady: {enable: true}\nfairSharing: {enable: true}\nintegrations: {podOptions: {}}",
    )
    .unwrap();
    let wait = on.wait_for_pods_ready.unwrap();
    assert_eq!(
        (wait.timeout.as_secs(), wait.recovery_timeout, wait.block_admission),
        (300, Some(wait.timeout), true)
    );
    assert_eq!(
        on.fair_sharing.unwrap().preemption_strategies,
        [PreemptionStrategy::LessThanOrEqualToFinalShare, PreemptionStrategy::LessThanInitialShare]
    );
    check_refusals(
        "v1beta1",
        "visibilityServer visibilityServer: {}
         metrics.customLabels[0].sourceKind metrics: {customLabels: [{name: a, sourceKind: Cohort}]}
         queueVisibility.count queueVisibility: {count: 1}
         waitForPodsReady.timout waitForPodsReady: {enable: false, timout: 1s}
         waitForPodsReady.enable waitForPodsReady: {enable: soon}
         fairSharing fairSharing: text",
    );
}

#[test]
fn every_fault_is_named_by_its_path() {
    check_refusals(
        "v1beta2",
        "manageJobsWithoutQueue manageJobsWithoutQueue: true
         gates gates: {}
         webhook.prot webhook: {prot: null}
         webhook.port webhook: {port: 70000}
         waitForPodsReady.enable waitForPodsReady: {enable: true}
         waitForPodsReady.timeout waitForPodsReady: {timeout: -1m}
         waitForPodsReady.timeout waitForPodsReady: {timeout: 5}
         requeuingStrategy.timestamp waitForPodsReady: {requeuingStrategy: {timestamp: Now}}
         requeuingStrategy.backoffLimitCount waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}
         featureGates featureGates: {Nope: true}
         featureGates.MultiKueue featureGates: {MultiKueue: maybe}
         integrations.frameworks[1] integrations: {frameworks: [pod, job]}
         integrations.frameworks[1] integrations: {frameworks: [pod, pod]}
         integrations.frameworks[0] integrations: {frameworks: [sparkoperator.k8s.io/sparkapplication]}
         integrations.externalFrameworks[0] integrations: {externalFrameworks: [Thing.v1]}
         integrations.externalFrameworks[0] integrations: {externalFrameworks: [Job.v1.batch]}
         managedJobsNamespaceSelector managedJobsNamespaceSelector: {}
         managedJobsNamespaceSelector.matchLabel managedJobsNamespaceSelector: {matchLabel: {a: b}}
         fairSharing.preemptionStrategies fairSharing: {}
         fairSharing.preemptionStrategies fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanOrEqualToFinalShare]}
         resourceWeights[cpu] admissionFairSharing: {resourceWeights: {cpu: -1}}
         resources.quotaCheckStrategy resources: {quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]}
         transformations[1].input resources: {transformations: [{input: a}, {input: a}]}
         transformations[0].outputs.pods resources: {transformations: [{input: a, outputs: {pods: 2}}]}
         deviceClassMappings[0].name resources: {deviceClassMappings: [{name: pods, deviceClassNames: [gpu]}]}
         transformations[0].outputs.b resources: {transformations: [{input: a, outputs: {b: lots}}]}
         multiKueue.origin multiKueue: {origin: 'a b'}
         multiKueue.incrementalDispatcherConfig multiKueue: {incrementalDispatcherConfig: {}}
         externalFrameworks[0].name multiKueue: {externalFrameworks: [{name: Job.v1.batch}]}
         execConfig.interactiveMode multiKueue: {clusterProfile: {accessProviders: [{name: a, execConfig: {command: c}}]}}
         webhookServiceName internalCertManagement: {webhookServiceName: 0a}
         visibilityServer.bindAddress visibilityServer: {bindAddress: localhost}
         visibilityServer.bindPort visibilityServer: {bindPort: 0}
         leaderElection.leaseDuration leaderElection: {leaseDuration: 10s}
         leaderElection.renewDeadline leaderElection: {retryPeriod: 9s}
         tls.minVersion tls: {minVersion: VersionTLS11}
         tls.cipherSuites[1] tls: {cipherSuites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, ROT13]}
         tls.cipherSuites tls: {minVersion: VersionTLS13, cipherSuites: [TLS_AES_128_GCM_SHA256]}
         tls.curvePreferences[1] tls: {curvePreferences: [29, 7]}
         customLabels[0].name metrics: {customLabels: [{name: a-b}]}
         customLabels[1].name metrics: {customLabels: [{name: a}, {name: a}]}
         customLabels[0].trackedValues metrics: {customLabels: [{name: a, sourceKind: Workload}]}
         metrics.customLabels metrics: {customLabels: [{name: a}, {name: b}, {name: c}, {name: d}, {name: e}, {name: f}, {name: g}]}",
    );
}

#[test]
fn a_device_class_feeds_two_resources_only_through_different_counters() {
    let mapping = |name: &str, source: &str| {
        let rest = "driver: gpu.example.com, deviceSelector: {cel: {expression: 'true'}}";
        let sources =
            source.split_once(' ').map(|(sort, name)| format!("{{{sort}: {{name: {name}, {rest}}}}}"));
        format!("{{name: {name}, deviceClassNames: [gpu], sources: [{}]}}", sources.unwrap_or_default())
    };
    let both = |first, second| {
        format!("resources: {{deviceClassMappings: [{}, {}]}}", mapping("a", first), mapping("b", second))
    };
    assert_eq!(settings(&both("counter memory", "counter cores")).resources.device_class_mappings.len(), 2);
    for (path, body) in [
        ("[1].deviceClassNames[0]", both("counter memory", "counter memory")),
        ("[1].deviceClassNames[0]", both("", "counter memory")),
        ("[1].sources[0].counter.name", both("counter memory", "counter Cores")),
        ("[0].sources[0].capacity", both("capacity memory", "")),
    ] {
        check_refusals("v1beta2", &format!("{path} {body}"));
    }
}
