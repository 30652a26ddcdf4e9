//! The rules of the Configuration that its types do not already enforce.

use super::{
    AccessProvider, CustomLabel, LeaderElection, MultiKueue, PreemptionStrategy, QuotaCheckStrategy,
    Settings, SourceKind, Tls, TlsVersion, devices,
};
use crate::error_list::{ErrorList, NEGATIVE};
use crate::field::{FieldError, Path};
use crate::frameworks::Framework;
use crate::gates::Gate;
use crate::record::Choice;
use crate::{GoDuration, Map, keys, names};

/// The suites that Go can name, without the `TLS_` that starts each.
const CIPHER_SUITES: &str = "\
    AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 \
    RSA_WITH_RC4_128_SHA RSA_WITH_3DES_EDE_CBC_SHA RSA_WITH_AES_128_CBC_SHA RSA_WITH_AES_256_CBC_SHA \
    RSA_WITH_AES_128_CBC_SHA256 RSA_WITH_AES_128_GCM_SHA256 RSA_WITH_AES_256_GCM_SHA384 \
    ECDHE_RSA_WITH_3DES_EDE_CBC_SHA";
/// What may follow `TLS_ECDHE_RSA_WITH_` or `TLS_ECDHE_ECDSA_WITH_`.
const ECDHE_CIPHERS: &str = "\
    RC4_128_SHA AES_128_CBC_SHA AES_256_CBC_SHA AES_128_CBC_SHA256 AES_128_GCM_SHA256 AES_256_GCM_SHA384 \
    CHACHA20_POLY1305 CHACHA20_POLY1305_SHA256";
/// P-256, P-384, P-521, X25519, and the hybrids with ML-KEM.
const CURVES: [u16; 7] = [23, 24, 25, 29, 4587, 4588, 4589];

pub(super) fn validate(settings: &Settings) -> Vec<FieldError> {
    let mut errors = ErrorList::default();
    integrations(settings, &mut errors);
    managed_namespaces(settings, &mut errors);
    unscheduled_timeout(settings, &mut errors);
    backoff(settings, &mut errors);
    sharing(settings, &mut errors);
    resources(settings, &mut errors);
    multi_kueue(settings, &mut errors);
    servers(settings, &mut errors);
    tls(&settings.tls, &mut errors);
    custom_labels(&settings.metrics.custom_labels, &mut errors);
    if settings.leader_election.leader_elect {
        leader_election(&settings.leader_election, &mut errors);
    }
    errors.0
}

fn integrations(settings: &Settings, errors: &mut ErrorList) {
    let integrations = &settings.integrations;
    let path = Path::root("integrations.frameworks");
    for (index, name) in integrations.frameworks.iter().enumerate() {
        match Framework::named(name).map(|framework| framework.kind) {
            None => {
                let known: Vec<_> = Framework::ALL.iter().map(|framework| framework.name).collect();
                errors.push(FieldError::not_supported(path.index(index), name, &known));
            }
            Some("SparkApplication") if !settings.gates.enabled(Gate::SparkApplicationIntegration) => {
                errors.invalid(path.index(index), name, "needs the feature gate SparkApplicationIntegration");
            }
            Some(_) => {}
        }
    }
    errors.distinct(&integrations.frameworks, |index| path.index(index));
    let path = Path::root("integrations.externalFrameworks");
    errors.distinct(&integrations.external_frameworks, |index| path.index(index));
    for (index, kind) in integrations.external_frameworks.iter().enumerate() {
        if integrations.enables_kind(kind) {
            errors.push(FieldError::duplicate(path.index(index), kind));
        }
    }
}

fn managed_namespaces(settings: &Settings, errors: &mut ErrorList) {
    let (selector, path) =
        (&settings.managed_jobs_namespace_selector, Path::root("managedJobsNamespaceSelector"));
    errors.extend(selector.validate(&path));
    for namespace in ["kube-system", &settings.namespace] {
        if selector.matches(&Map::from([(keys::NAMESPACE_NAME_LABEL.into(), namespace.into())])) {
            errors.invalid(&path, selector, format!("should not match the {namespace:?} namespace"));
        }
    }
}

fn unscheduled_timeout(settings: &Settings, errors: &mut ErrorList) {
    const PATH: &str = "waitForPodsReady.unscheduledTimeout";
    let Some(wait) = &settings.wait_for_pods_ready else { return };
    match wait.unscheduled_timeout {
        Some(_) if !settings.gates.enabled(Gate::WaitForPodsReadyUnscheduledTimeout) => errors
            .push(FieldError::forbidden(PATH, "needs the feature gate WaitForPodsReadyUnscheduledTimeout")),
        Some(own) if own > wait.timeout => {
            errors.invalid(PATH, GoDuration::from(own), "must not exceed timeout")
        }
        _ => {}
    }
}

fn backoff(settings: &Settings, errors: &mut ErrorList) {
    let Some(strategy) = settings.wait_for_pods_ready.as_ref().map(|wait| &wait.requeuing_strategy) else {
        return;
    };
    for (key, value) in [
        ("backoffLimitCount", strategy.backoff_limit_count.unwrap_or(0)),
        ("backoffBaseSeconds", strategy.backoff_base_seconds),
        ("backoffMaxSeconds", strategy.backoff_max_seconds),
    ] {
        if value < 0 {
            errors.invalid(Path::root("waitForPodsReady.requeuingStrategy").child(key), value, NEGATIVE);
        }
    }
}

fn sharing(settings: &Settings, errors: &mut ErrorList) {
    if let Some(fair_sharing) = &settings.fair_sharing {
        let (strategies, path) = (&fair_sharing.preemption_strategies, "fairSharing.preemptionStrategies");
        errors.non_empty(path, strategies.is_empty());
        if strategies.len() > 1 && strategies != PreemptionStrategy::VALUES {
            let cause =
                format!("must be one of {}, or both in that order", PreemptionStrategy::NAMES.join(" and "));
            errors.invalid(path, strategies, cause);
        }
    }
    let weights = settings.admission_fair_sharing.iter().flat_map(|sharing| &sharing.resource_weights);
    for (resource, weight) in weights.filter(|(_, weight)| **weight < 0.0) {
        errors.invalid(Path::root("admissionFairSharing.resourceWeights").key(resource), weight, NEGATIVE);
    }
}

fn resources(settings: &Settings, errors: &mut ErrorList) {
    let resources = &settings.resources;
    if settings.gates.enabled(Gate::QuotaCheckStrategy)
        && resources.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared
        && !resources.exclude_resource_prefixes.is_empty()
    {
        let cause = "cannot be combined with excludeResourcePrefixes";
        errors.invalid("resources.quotaCheckStrategy", resources.quota_check_strategy, cause);
    }
    errors.distinct(resources.transformations.iter().map(|transformation| &transformation.input), |index| {
        Path::root("resources.transformations").index(index).child("input")
    });
    for (index, transformation) in resources.transformations.iter().enumerate() {
        let path = Path::root("resources.transformations").index(index);
        if settings.gates.enabled(Gate::ReservedResourceNameValidation) {
            chargeable(&transformation.input, path.child("input"), errors);
            transformation
                .multiply_by
                .iter()
                .for_each(|name| chargeable(name, path.child("multiplyBy"), errors));
        }
        let outputs = path.child("outputs");
        transformation.outputs.keys().for_each(|name| chargeable(name, outputs.child(name), errors));
    }
    for (index, mapping) in resources.device_class_mappings.iter().enumerate() {
        chargeable(
            &mapping.name,
            Path::root("resources.deviceClassMappings").index(index).child("name"),
            errors,
        );
    }
    devices::validate(&resources.device_class_mappings, settings.gates, errors);
}

/// The count of pods takes the place of whatever else is charged under that name.
fn chargeable(resource: &str, path: Path, errors: &mut ErrorList) {
    if resource == "pods" {
        errors.invalid(path, resource, "is reserved for the number of pods");
    }
}

fn multi_kueue(settings: &Settings, errors: &mut ErrorList) {
    let MultiKueue { origin, dispatcher_name, external_frameworks, cluster_profile, .. } =
        &settings.multi_kueue;
    errors.name("multiKueue.origin", origin, names::label_value);
    let name_path = |index| Path::root("multiKueue.externalFrameworks").index(index).child("name");
    errors.distinct(external_frameworks.iter().map(|framework| &framework.name), name_path);
    for (index, framework) in external_frameworks.iter().enumerate() {
        errors.non_empty(name_path(index), framework.name.kind.is_empty());
        if settings.integrations.enables_kind(&framework.name) {
            errors.invalid(name_path(index), &framework.name, "is a built-in kind that is already enabled");
        }
    }
    if let Some(incremental) = &settings.multi_kueue.incremental_dispatcher_config {
        let path = Path::root("multiKueue.incrementalDispatcherConfig");
        if dispatcher_name != keys::INCREMENTAL_DISPATCHER {
            errors.push(FieldError::forbidden(
                &path,
                format!("needs dispatcherName {}", keys::INCREMENTAL_DISPATCHER),
            ));
        }
        if incremental.step_size == 0 {
            errors.invalid(path.child("stepSize"), 0, "must be at least 1");
        }
    }
    let path = Path::root("multiKueue.clusterProfile");
    if !cluster_profile.access_providers.is_empty() && !cluster_profile.credentials_providers.is_empty() {
        errors.push(FieldError::forbidden(
            path.child("credentialsProviders"),
            "cannot be combined with accessProviders",
        ));
    }
    providers(&cluster_profile.access_providers, &path.child("accessProviders"), errors);
    providers(&cluster_profile.credentials_providers, &path.child("credentialsProviders"), errors);
}

fn providers(providers: &[AccessProvider], path: &Path, errors: &mut ErrorList) {
    for (index, AccessProvider { name, exec_config }) in providers.iter().enumerate() {
        errors.non_empty(path.index(index).child("name"), name.is_empty());
        let path = path.index(index).child("execConfig");
        errors.non_empty(path.child("command"), exec_config.command.is_empty());
        errors.non_empty(path.child("apiVersion"), exec_config.api_version.is_empty());
        errors.non_empty(path.child("interactiveMode"), exec_config.interactive_mode.is_none());
        for (index, variable) in exec_config.env.iter().enumerate() {
            errors.non_empty(path.child("env").index(index).child("name"), variable.name.is_empty());
        }
    }
}

fn servers(settings: &Settings, errors: &mut ErrorList) {
    let certificates = &settings.internal_cert_management;
    if certificates.enable {
        let path = Path::root("internalCertManagement");
        errors.name(
            path.child("webhookServiceName"),
            &certificates.webhook_service_name,
            names::dns_1035_label,
        );
        errors.name(path.child("webhookSecretName"), &certificates.webhook_secret_name, names::dns_subdomain);
    }
    if settings.visibility_server.bind_port == 0 {
        errors.invalid("visibilityServer.bindPort", 0, "must be a port from 1 to 65535");
    }
    if let Some(selector) = &settings.metrics.local_queue_metrics.local_queue_selector {
        errors.extend(selector.validate(&Path::root("metrics.localQueueMetrics.localQueueSelector")));
    }
}

fn is_cipher_suite(name: &str) -> bool {
    [
        ("TLS_", CIPHER_SUITES),
        ("TLS_ECDHE_RSA_WITH_", ECDHE_CIPHERS),
        ("TLS_ECDHE_ECDSA_WITH_", ECDHE_CIPHERS),
    ]
    .into_iter()
    .any(|(prefix, rests)| rests.split(' ').any(|rest| name.strip_prefix(prefix) == Some(rest)))
}

fn tls(tls: &Tls, errors: &mut ErrorList) {
    let path = Path::root("tls.cipherSuites");
    if tls.min_version == TlsVersion::Tls13 && !tls.cipher_suites.is_empty() {
        errors.push(FieldError::forbidden(&path, "cannot be chosen when minVersion is VersionTLS13"));
    }
    for (index, suite) in tls.cipher_suites.iter().enumerate().filter(|(_, suite)| !is_cipher_suite(suite)) {
        errors.invalid(path.index(index), suite, "is not a cipher suite");
    }
    let path = Path::root("tls.curvePreferences");
    errors.distinct(&tls.curve_preferences, |index| path.index(index));
    for (index, curve) in
        tls.curve_preferences.iter().enumerate().filter(|(_, curve)| !CURVES.contains(curve))
    {
        errors.invalid(path.index(index), curve, format!("must be one of {CURVES:?}"));
    }
}

fn custom_labels(labels: &[CustomLabel], errors: &mut ErrorList) {
    let path = Path::root("metrics.customLabels");
    errors.distinct(labels.iter().map(|label| &label.name), |index| path.index(index).child("name"));
    for (index, label) in labels.iter().enumerate() {
        custom_label(label, &path.index(index), errors);
    }
    for &kind in SourceKind::VALUES {
        let limit = if kind == SourceKind::Workload { 2 } else { 6 };
        let count = labels.iter().filter(|label| label.source_kind == kind).count();
        if count > limit {
            errors.invalid(&path, count, format!("at most {limit} labels may have sourceKind {kind}"));
        }
    }
}

fn custom_label(label: &CustomLabel, path: &Path, errors: &mut ErrorList) {
    if label.name.starts_with('_') || !devices::is_identifier(&label.name) {
        errors.invalid(path.child("name"), &label.name, "must be a letter, then letters, digits and '_'");
    }
    match (&label.source_label_key, &label.source_annotation_key) {
        (Some(_), Some(_)) => {
            errors.push(FieldError::forbidden(
                path.child("sourceAnnotationKey"),
                "cannot be combined with sourceLabelKey",
            ));
        }
        (Some(key), None) => errors.name(path.child("sourceLabelKey"), key, names::qualified_name),
        (None, Some(key)) => errors.name(path.child("sourceAnnotationKey"), key, names::qualified_name),
        (None, None) => errors.name(path.child("name"), &label.name, names::qualified_name),
    }
    let (values, path) = (&label.tracked_values, path.child("trackedValues"));
    let of_workloads = label.source_kind == SourceKind::Workload;
    errors.non_empty(&path, of_workloads && values.is_empty());
    errors.at_most(&path, values.len(), if of_workloads { 12 } else { 16 });
    errors.distinct(values, |index| path.index(index));
}

fn leader_election(election: &LeaderElection, errors: &mut ErrorList) {
    if election.resource_lock != "leases" {
        errors.push(FieldError::not_supported(
            "leaderElection.resourceLock",
            &election.resource_lock,
            &["leases"],
        ));
    }
    if election.lease_duration <= election.renew_deadline {
        let given = GoDuration::from(election.lease_duration);
        errors.invalid("leaderElection.leaseDuration", given, "must be greater than renewDeadline");
    }
    if election.renew_deadline <= election.retry_period * 6 / 5 {
        let given = GoDuration::from(election.renew_deadline);
        errors.invalid("leaderElection.renewDeadline", given, "must be greater than 1.2 times retryPeriod");
    }
}
