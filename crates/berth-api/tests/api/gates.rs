use berth_api::gates::{Gate, GateError, Gates};

#[test]
fn sixty_of_the_eighty_nine_gates_are_on_by_default() {
    assert_eq!(Gate::ALL.len(), 89);
    assert_eq!(Gate::ALL.iter().filter(|gate| Gates::default().enabled(**gate)).count(), 60);
    assert_eq!(Gates::from_flag(""), Ok(Gates::default()));
}

#[test]
fn the_flag_is_read_as_kubernetes_reads_it() {
    let gates = Gates::from_flag(
        "PriorityBoost=0, PartialAdmission = F,,PriorityBoost=true,WatchList=false,MultiKueue=1",
    );
    assert_eq!(
        gates.unwrap().changed().collect::<Vec<_>>(),
        [(Gate::PartialAdmission, false), (Gate::PriorityBoost, true)]
    );
}

#[test]
fn a_named_gate_beats_its_stage() {
    let gates = Gates::from_flag("PriorityBoost=false,AllAlpha=true").unwrap();
    assert!(gates.enabled(Gate::ShortWorkloadNames) && !gates.enabled(Gate::PriorityBoost));
    let gates = Gates::from_flag("AllBeta=false").unwrap();
    assert!(!gates.enabled(Gate::TopologyAwareScheduling) && gates.enabled(Gate::HierarchicalCohorts));
}

#[test]
fn unknown_locked_and_unsupported_gates_are_refused() {
    for (flag, error) in [
        ("Nope=true", GateError::Unknown("Nope".into())),
        ("=true", GateError::Unknown("".into())),
        ("MultiKueue", GateError::Malformed("MultiKueue".into())),
        ("MultiKueue=yes", GateError::Malformed("MultiKueue=yes".into())),
        ("HierarchicalCohorts=false", GateError::Locked(Gate::HierarchicalCohorts)),
        (
            "MultiKueueAllowInsecureKubeconfigs=true",
            GateError::Locked(Gate::MultiKueueAllowInsecureKubeconfigs),
        ),
    ] {
        assert_eq!(Gates::from_flag(flag), Err(error));
    }
    assert_eq!(
        Gates::from_flag("KueueDRAIntegration=false,KueueDRAIntegrationExtendedResource=false")
            .unwrap_err()
            .to_string(),
        "KueueDRAIntegrationPartitionableDevices requires KueueDRAIntegration to be enabled"
    );
}

#[test]
fn the_manual_lists_each_gate_under_its_default() {
    let manual = include_str!("../../../../docs/configuration.md");
    let paragraph = |start: &str| manual.split("\n\n").find(|text| text.starts_with(start)).unwrap();
    let (on, off) = (
        [paragraph("**On:**"), paragraph("**Locked on:**")],
        [paragraph("**Off:**"), paragraph("**Locked off:**")],
    );
    for &gate in Gate::ALL {
        let lists = if Gates::default().enabled(gate) { on } else { off };
        assert!(lists.concat().contains(&format!("`{gate}`")), "{gate}");
    }
}
