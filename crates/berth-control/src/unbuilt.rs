//! What a valid Configuration can ask for that Berth does not do yet.

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_jobs::built_kind;
use berth_jobs::pods::ServingKind;

/// Gates whose features are missing while they are on.
const GATES: &[Gate] = &[
    Gate::PrioritizePreemptorWorkloads,
    Gate::PriorityBoost,
    Gate::RecomputeAssignmentUponPreemptionTargetsOverlap,
    Gate::SchedulerLibraryIntegration,
    Gate::SchedulerTimestampPreemptionBuffer,
    Gate::UnadmittedWorkloadsExplicitStatus,
    Gate::UnadmittedWorkloadsObservability,
    Gate::WorkloadRequestUseMergePatch,
];

/// The job kinds, gates and settings that are switched on and have no effect, each by its name.
pub fn unbuilt(settings: &Settings) -> Vec<String> {
    let is_built =
        |name: &str| name == "pod" || ServingKind::named(name).is_some() || built_kind(name).is_some();
    let kinds = settings.integrations.frameworks.iter().filter(|name| !is_built(name));
    let gates = GATES.iter().filter(|gate| settings.gates.enabled(**gate));
    let keys =
        [("pprofBindAddress", settings.pprof_bind_address.as_ref().is_some_and(|address| address != "0"))];
    let keys = keys.into_iter().filter(|(_, set)| *set).map(|(key, _)| format!("setting {key}"));
    kinds
        .map(|name| format!("job kind {name}"))
        .chain(gates.map(|gate| format!("gate {}", gate.as_str())))
        .chain(keys)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_only_what_is_on_and_missing() {
        let config = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nintegrations: {frameworks: [batch/job, pod]}";
        let names = unbuilt(
            &Settings::load(Some(config), Some("PriorityBoost=true,MultiKueue=false"), None).unwrap(),
        );
        let named = |name: &str| names.iter().any(|own| own == name);
        assert!(named("gate PriorityBoost"));
        assert!(!named("job kind pod") && !named("gate MultiKueue") && !named("setting multiKueue"));
    }
}
