use berth_api::KueueVersion;
use berth_api::gates::{Gate, GateError, Gates};

#[test]
fn each_version_has_its_own_defaults() {
    let on = |version| Gate::ALL.iter().filter(|gate| Gates::of(version).enabled(**gate)).count();
    assert_eq!((Gate::ALL.len(), on(KueueVersion::V0_19), on(KueueVersion::V0_20)), (123, 60, 81));
    assert_eq!(Gates::from_flag(KueueVersion::V0_19, ""), Ok(Gates::default()));
    assert_eq!(
        ["0.19", "v0.20.1", "0.2"].map(|it| it.parse().ok()),
        [Some(KueueVersion::V0_19), Some(KueueVersion::V0_20), None]
    );
}

#[test]
fn a_later_gate_gives_way_to_what_it_needs_unless_it_is_named() {
    let anchor = Gate::AdmissionFairSharingAnchorAtQuotaReservation;
    let read = |flag: &str| Gates::from_flag(KueueVersion::V0_20, flag);
    assert!(!read("AdmissionFairSharing=false").unwrap().enabled(anchor));
    assert!(read(&format!("AdmissionFairSharing=false,{anchor}=true")).is_err());
    assert!(!Gates::from_flag(KueueVersion::V0_19, "AllBeta=true,AllAlpha=true").unwrap().enabled(anchor));
    assert!(Gates::from_flag(KueueVersion::V0_19, &format!("{anchor}=true")).unwrap().enabled(anchor));
}

#[test]
fn the_flag_is_read_as_kubernetes_reads_it() {
    let gates = Gates::from_flag(
        KueueVersion::V0_19,
        "PriorityBoost=0, PartialAdmission = F,,PriorityBoost=true,WatchList=false,MultiKueue=1",
    );
    assert_eq!(
        gates.unwrap().changed().collect::<Vec<_>>(),
        [(Gate::PartialAdmission, false), (Gate::PriorityBoost, true)]
    );
}

#[test]
fn a_named_gate_beats_its_stage() {
    let gates = Gates::from_flag(KueueVersion::V0_19, "PriorityBoost=false,AllAlpha=true").unwrap();
    assert!(gates.enabled(Gate::ShortWorkloadNames) && !gates.enabled(Gate::PriorityBoost));
    let gates = Gates::from_flag(KueueVersion::V0_19, "AllBeta=false").unwrap();
    assert!(!gates.enabled(Gate::TopologyAwareScheduling) && gates.enabled(Gate::HierarchicalCohorts));
}

#[test]
fn unknown_locked_and_unsupported_gates_are_refused() {
    for (flag, error) in [
        ("Nope=true", GateError::Unknown("Nope".into())),
        ("=true", GateError::Unknown("".into())),
        ("MultiKueue", GateError::Malformed("MultiKueue".into())),
        ("MultiKueue=yes", GateError::Malformed("MultiKueue=yes".into())),
        ("HierarchicalCohorts=false", GateError::Locked(Gate::HierarchicalCohorts, true)),
        (
            "MultiKueueAllowInsecureKubeconfigs=true",
            GateError::Locked(Gate::MultiKueueAllowInsecureKubeconfigs, false),
        ),
    ] {
        assert_eq!(Gates::from_flag(KueueVersion::V0_19, flag), Err(error));
    }
    assert_eq!(
        Gates::from_flag(
            KueueVersion::V0_19,
            "KueueDRAIntegration=false,KueueDRAIntegrationExtendedResource=false"
        )
        .unwrap_err()
        .to_string(),
        "KueueDRAIntegrationPartitionableDevices requires KueueDRAIntegration to be enabled"
    );
}

#[test]
fn the_manual_lists_each_gate_under_its_default() {
    let manual = include_str!("../../../../docs/configuration.md");
    let paragraph = |start: &str| manual.split("\n\n").find(|text| text.starts_with(start)).unwrap();
    for &gate in Gate::ALL {
        let lists: &[_] =
            match [KueueVersion::V0_19, KueueVersion::V0_20].map(|it| Gates::of(it).enabled(gate)) {
                [true, true] => &["**On:**", "**Locked on:**"],
                [false, false] => &["**Off:**", "**Locked off:**"],
                [false, true] => &["**On from 0.20:**"],
                [true, false] => &["**Off from 0.20:**"],
            };
        assert!(lists.iter().any(|list| paragraph(list).contains(&format!("`{gate}`"))), "{gate}");
    }
}
