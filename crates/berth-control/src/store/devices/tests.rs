use berth_api::KueueVersion;
use serde_json::{Value, json};

use super::*;
use crate::base::Source;

struct Site {
    devices: Devices,
    settings: Settings,
}

fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

fn source(kind: &str, name: &str) -> Value {
    json!({kind: {"name": name, "driver": "gpu.io", "deviceSelector": selector("true")}})
}

fn settings(resources: Value, gates: &str) -> Settings {
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": resources});
    Settings::from_value(KueueVersion::V0_19, config, Some(gates).filter(|gates| !gates.is_empty()), None)
        .unwrap()
}

impl Site {
    /// The class `whole` is charged by the device, `part` by two counters, and `share` by capacity.
    fn new() -> Self {
        let mappings = json!([
            {"name": "x/gpu", "deviceClassNames": ["whole"]},
            {"name": "x/memory", "deviceClassNames": ["part"], "sources": [source("counter", "memory")]},
            {"name": "x/cores", "deviceClassNames": ["part"], "sources": [source("counter", "cores")]},
            {"name": "x/share", "deviceClassNames": ["share"], "sources": [source("capacity", "memory")]},
        ]);
        let settings =
            settings(json!({"deviceClassMappings": mappings}), "KueueDRAIntegrationConsumableCapacity=true");
        let mut site = Self { devices: Devices::default(), settings };
        for class in ["whole", "part", "share"] {
            site.store(DeviceKind::Class, class, json!({"metadata": {}}));
        }
        site
    }

    fn store(&mut self, kind: DeviceKind, name: &str, object: Value) {
        let key = Key::new(if kind == DeviceKind::Template { "team" } else { "" }, name);
        let (target, json) = (Source::Devices(kind).at(&key), object.to_string());
        let raw =
            RawObject { target: &target, uid: &"".into(), json: json.as_bytes(), now: Default::default() };
        self.devices.set(kind, &key, Some(&raw)).unwrap();
    }

    /// A pool is its name, its generation and its number of slices.
    fn publish(&mut self, name: &str, pool: (&str, i64, i64), devices: &[Value]) {
        let pool = json!({"name": pool.0, "generation": pool.1, "resourceSliceCount": pool.2});
        self.store(
            DeviceKind::Slice,
            name,
            json!({"spec": {"driver": "gpu.io", "pool": pool, "devices": devices}}),
        );
    }

    fn charged(&self, claims: Value, requests: Value) -> String {
        let claims: Vec<Claim> = serde_json::from_value(claims).unwrap();
        let requests = serde_json::from_value(requests).unwrap();
        match self.devices.charge("team", &claims, &requests, &self.settings, &|| Path::root("pod")) {
            Err(cause) => cause,
            Ok(DeviceCharge { amounts, replaced }) => {
                let amounts = amounts.iter().map(|(name, amount)| format!("{name}={}", amount.units_ceil()));
                amounts.chain(replaced.iter().map(|name| format!("-{name}"))).collect::<Vec<_>>().join(" ")
            }
        }
    }

    fn claim(&mut self, requests: &[Value]) -> String {
        let requests: Vec<_> = requests.iter().map(|exactly| json!({"exactly": exactly})).collect();
        self.store(DeviceKind::Template, "t", json!({"spec": {"spec": {"devices": {"requests": requests}}}}));
        let charged = self.charged(json!([{"resourceClaimTemplateName": "t"}]), json!({}));
        charged.replace("pod.resourceClaims[0]: ResourceClaimTemplate t: ", "")
    }
}

fn wanting(class: &str, count: u64, model: &str) -> Value {
    let selectors = [selector(&format!("device.attributes['gpu.io'].model.startsWith('{model}')"))];
    json!({"deviceClassName": class, "count": count, "selectors": selectors})
}

fn card(model: &str) -> Value {
    json!({"name": model, "attributes": {"model": {"string": model}}})
}

fn partition(model: &str, memory: i64, cores: i64) -> Value {
    let mut device = card(model);
    device["consumesCounters"] =
        json!([{"counters": {"memory": {"value": memory}, "cores": {"value": cores}}}]);
    device
}

#[test]
fn whole_devices_add_up_and_never_wrap() {
    let (mut site, most) = (Site::new(), json!({"deviceClassName": "whole", "count": i64::MAX}));
    assert_eq!(
        site.claim(&[json!({"deviceClassName": "whole"}), json!({"deviceClassName": "whole", "count": 2})]),
        "x/gpu=3"
    );
    assert_eq!(site.claim(&[most.clone(), most]), "x/gpu=18446744073709551614");
}

#[test]
fn what_cannot_be_counted_is_named() {
    let mut site = Site::new();
    for (request, cause) in [
        (json!({"deviceClassName": "other"}), "DeviceClass other is not mapped"),
        (json!({"deviceClassName": "whole", "allocationMode": "All"}), "AllocationMode 'All'"),
        (json!({"deviceClassName": "whole", "adminAccess": true}), "AdminAccess"),
        (
            json!({"deviceClassName": "whole", "selectors": [selector("1 +")]}),
            "the selector \"1 +\" is not valid CEL",
        ),
        (Value::Null, "FirstAvailable"),
    ] {
        let told = site.claim(&[request]);
        assert!(told.starts_with(&format!("devices.requests[0]: {cause}")), "{told}");
    }
    assert!(site.charged(json!([{"resourceClaimName": "c"}]), json!({})).contains("ResourceClaim c cannot"));
    assert!(
        site.charged(json!([{"resourceClaimTemplateName": "u"}]), json!({})).ends_with("u doesn't exist")
    );
}

#[test]
fn selectors_need_enough_devices_of_the_newest_generation() {
    let mut site = Site::new();
    site.publish("a", ("p", 1, 1), &[card("a1"), card("a2"), json!({"name": "odd"})]);
    assert_eq!(site.claim(&[wanting("whole", 1, "a"), wanting("whole", 1, "a1")]), "x/gpu=2");
    assert!(
        site.claim(&[wanting("whole", 2, "a"), wanting("whole", 1, "a1")]).contains("together: 2 device(s)")
    );
    assert!(
        site.claim(&[wanting("whole", 3, "a")]).contains("3 requested; on device odd of ResourceSlice a")
    );
    site.publish("b", ("p", 2, 1), &[card("a3")]);
    assert!(site.claim(&[wanting("whole", 2, "a")]).ends_with("1 device(s) match but 2 requested"));
    site.store(
        DeviceKind::Class,
        "whole",
        json!({"metadata": {}, "spec": {"selectors": [selector("false")]}}),
    );
    assert!(site.claim(&[wanting("whole", 1, "a")]).contains("0 device(s)"));
}

#[test]
fn costly_selectors_are_given_up() {
    let mut site = Site::new();
    site.publish("a", ("p", 1, 1), &vec![card("a"); 128]);
    let text = "x".repeat(8000);
    let costly =
        selector(&format!("cel.bind(t, '{text}', [{0}].all(a, [{0}].all(b, t != '')))", ["1"; 30].join(",")));
    assert!(
        site.claim(&[json!({"deviceClassName": "whole", "selectors": [costly]})])
            .contains("too costly to try")
    );
}

#[test]
fn counters_are_charged_at_the_dearest_match_in_complete_pools() {
    let mut site = Site::new();
    site.publish(
        "a",
        ("p", 1, 1),
        &[partition("s1", 5, 2), partition("s2", 10, 1), partition("l", 40, 7), card("w")],
    );
    site.publish("b", ("q", 1, 2), &[partition("s3", 20, 1)]);
    assert_eq!(site.claim(&[wanting("part", 2, "s")]), "x/cores=4 x/memory=20");
    site.publish("c", ("q", 1, 2), &[]);
    assert_eq!(site.claim(&[wanting("part", 2, "s")]), "x/cores=4 x/memory=40");
    assert!(site.claim(&[wanting("part", 1, "w")]).ends_with("consumes the counter \"memory\""));
}

#[test]
fn capacity_is_rounded_up_by_the_policy_of_the_device() {
    let range = json!({"default": 10, "validRange": {"min": 10, "step": 4, "max": 20}});
    let values = json!({"validValues": [8, 16]});
    for (policy, asked, expected) in [
        (&Value::Null, None, "x/share=80"),
        (&Value::Null, Some(3), "x/share=3"),
        (&Value::Null, Some(-3), "x/share=0"),
        (&range, None, "x/share=10"),
        (&range, Some(1), "x/share=10"),
        (&range, Some(11), "x/share=14"),
        (&range, Some(19), "allows that much of \"memory\""),
        (&values, Some(9), "x/share=16"),
        (&values, Some(17), "allows that much of \"memory\""),
    ] {
        let mut site = Site::new();
        site.publish(
            "a",
            ("p", 1, 1),
            &[json!({"capacity": {"memory": {"value": 80, "requestPolicy": policy}}})],
        );
        let capacity = asked.map(|amount| json!({"requests": {"gpu.io/memory": amount}}));
        let told = site.claim(&[json!({"deviceClassName": "share", "capacity": capacity})]);
        assert!(told.ends_with(expected), "{policy} {asked:?}: {told}");
    }
}

#[test]
fn an_extended_resource_goes_to_the_newest_class_that_backs_it() {
    let mut site = Site::new();
    let mut back = |class, year, amount| {
        let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        site.store(
            DeviceKind::Class,
            class,
            json!({"metadata": metadata, "spec": {"extendedResourceName": "v/card"}}),
        );
        site.charged(json!([]), json!({"v/card": amount, "v/plain": 1}))
    };
    assert_eq!(back("whole", 2025, "2"), "x/gpu=2 -v/card");
    assert!(back("whole", 2025, "500m").ends_with("must be an integer, not 500m"));
    assert_eq!(back("whole", 2025, "0"), "");
    assert_eq!(back("unmapped", 2025, "2"), "v/card=2 -v/card");
    assert_eq!(back("whole", 2026, "2"), "x/gpu=2 -v/card");
    assert!(back("part", 2027, "2").contains("charged by counter"));
}

#[test]
fn gates_and_mappings_decide_what_is_followed_and_refused() {
    let off = "KueueDRAIntegration=false,KueueDRAIntegrationExtendedResource=false,KueueDRAIntegrationPartitionableDevices=false";
    let mapped = json!({"deviceClassMappings": [{"name": "x/gpu", "deviceClassNames": ["whole"]}]});
    for (resources, gates, kinds, told) in [
        (json!({}), "", 0, "has no resources.deviceClassMappings"),
        (json!({"excludeResourcePrefixes": ["v/"]}), "", 1, "has no resources.deviceClassMappings"),
        (mapped.clone(), "", 3, "x/gpu=1"),
        (mapped.clone(), off, 0, "feature gate is not enabled"),
        (mapped, &format!("{off},KueueDRARejectWorkloadsWhenDRADisabled=false"), 0, ""),
    ] {
        let mut site = Site { devices: Devices::default(), settings: settings(resources, gates) };
        assert_eq!(DeviceKind::needed(&site.settings).len(), kinds);
        let charged = site.claim(&[json!({"deviceClassName": "whole"})]);
        assert!(charged.ends_with(told) && charged.is_empty() == told.is_empty(), "{charged}");
    }
}

#[test]
fn an_output_with_the_name_of_a_backed_resource_is_still_charged() {
    use crate::store::demand::{ChargeContext, Limits, PodSetShape, charge};

    let rule = json!({"input": "v/slice", "strategy": "Replace", "outputs": {"v/card": 1}});
    let mut site =
        Site { devices: Devices::default(), settings: settings(json!({"transformations": [rule]}), "") };
    site.store(
        DeviceKind::Class,
        "whole",
        json!({"metadata": {}, "spec": {"extendedResourceName": "v/card"}}),
    );
    let context = ChargeContext {
        places: false,
        limits: Limits::default(),
        runtime_classes: &Map::new(),
        namespace: "team",
        devices: &site.devices,
        settings: &site.settings,
    };
    let template =
        json!({"spec": {"containers": [{"resources": {"requests": {"v/card": 1, "v/slice": 4}}}]}});
    let shape = PodSetShape::new(&berth_api::v1beta2::PodSet { template, ..Default::default() });
    assert_eq!(charge(0, &shape, &context).requests, [("v/card".into(), 5)]);
}

#[test]
fn a_rule_taints_the_devices_that_it_selects() {
    let mut site = Site::new();
    let gates = settings(json!({}), "KueueDRADeviceFeasibility=true,KueueDRAIntegrationDeviceTaints=true,TASNodeFeasibilityForAllLevels=true").gates;
    site.publish("cards", ("pool", 1, 1), &["x", "y"].map(|name| json!({"name": name, "nodeName": "a"})));
    let mut untainted = |selector: Value, effect: &str| {
        let spec = json!({"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}});
        site.store(DeviceKind::TaintRule, "rule", json!({"spec": spec}));
        let amounts = Map::from_iter(site.devices.on_nodes(gates).remove("a").unwrap());
        assert_eq!(amounts["deviceclass.resource.kubernetes.io/whole"], 2);
        amounts["deviceclass.resource.kubernetes.io/whole without taints"]
    };
    assert_eq!(untainted(json!({}), "NoSchedule"), 0);
    assert_eq!(untainted(json!({"pool": "pool", "device": "x"}), "NoExecute"), 1);
    assert_eq!(untainted(json!({"driver": "other.io"}), "NoSchedule"), 2);
    assert_eq!(untainted(Value::Null, "NoSchedule"), 2);
    assert_eq!(untainted(json!({}), "None"), 2);
}
