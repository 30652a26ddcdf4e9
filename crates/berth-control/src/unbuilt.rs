//! What a valid Configuration can ask for that Berth does not do.

use berth_api::config::Settings;
use berth_api::gates::Gate;

/// Turning one of these off brings back a fault, so Berth behaves as if it were on.
const ALWAYS_ON: [Gate; 3] = [
    Gate::RemoveFinalizersWithStrictPatch,
    Gate::SkipAncestorCheckForDeletedWorkloads,
    Gate::TASHandleOverlappingFlavors,
];

/// The gates and settings that have no effect as they are set, each by its name.
pub fn unbuilt(settings: &Settings) -> Vec<String> {
    let gates = settings.gates;
    let is_moot =
        |gate| gate == Gate::TASHandleOverlappingFlavors && !gates.enabled(Gate::TopologyAwareScheduling);
    let ignored = ALWAYS_ON.into_iter().filter(|gate| !gates.enabled(*gate) && !is_moot(*gate));
    let profiles = settings.pprof_bind_address.as_ref().is_some_and(|address| address != "0");
    ignored
        .map(|gate| format!("gate {gate}=false"))
        .chain(profiles.then(|| "setting pprofBindAddress".to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_only_what_is_set_and_has_no_effect() {
        let config =
            "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\npprofBindAddress: ':8083'";
        let gates = "PriorityBoost=true,TASHandleOverlappingFlavors=false";
        let names = unbuilt(&Settings::load(Some(config), Some(gates), None).unwrap());
        assert_eq!(names, ["gate TASHandleOverlappingFlavors=false", "setting pprofBindAddress"]);
        assert_eq!(unbuilt(&Settings::default()), [""; 0]);
    }
}
