//! This module has a run's DeviceClass, ResourceClaimTemplates and ResourceSlice, and the actions on them.

use berth_testbed::fixtures::With;
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::{Action, address};
use crate::random::Random;
use crate::view::{CLAIM_TEMPLATES, GPU, RESOURCE_SLICES, View};

pub(crate) const DEVICE_CLASS: &str = "cards";
pub(crate) const RESOURCE_SLICE: &str = "pool";
/// The one selector of a run matches the devices of this model.
pub(crate) const WANTED_MODEL: &str = "new";
const API_VERSION: &str = "resource.k8s.io/v1";
const DRIVER: &str = "gpu.example.com";
const TEMPLATES: [&str; 2] = ["t0", "t1"];

impl Setup {
    pub(super) fn add_devices(&mut self, random: &mut Random) {
        self.add_device_class();
        self.objects.push(slice(RESOURCE_SLICE, json!({"allNodes": true, "devices": devices(random)})));
        self.objects.extend(TEMPLATES.map(|name| template(name).with_spec(claim(random))));
    }

    /// Each node has up to three devices, of which some are tainted. A slice is named after its node.
    pub(super) fn add_node_devices(&mut self, random: &mut Random) {
        self.add_device_class();
        for gate in ["KueueDRADeviceFeasibility", "KueueDRAIntegrationDeviceTaints"] {
            self.configuration["featureGates"][gate] = true.into();
        }
        for node in (0..super::nodes::MOST_NODES).map(|number| format!("n{number}")) {
            let devices: Vec<_> = (0..random.number(1..=3))
                .map(|number| {
                    let taints = random.percent(25).then(|| json!([{"key": "hot", "effect": "NoSchedule"}]));
                    json!({"name": format!("d{number}")}).with(json!({"taints": taints}))
                })
                .collect();
            self.objects.push(slice(&node, json!({"nodeName": node, "devices": devices})));
        }
        let claims = [1, random.one_of([1, 2])]
            .map(|count| asking(&json!({"deviceClassName": DEVICE_CLASS, "count": count})));
        self.objects
            .extend(TEMPLATES.into_iter().zip(claims).map(|(name, claim)| template(name).with_spec(claim)));
    }

    fn add_device_class(&mut self) {
        self.configuration["resources"] =
            json!({"deviceClassMappings": [{"name": GPU, "deviceClassNames": [DEVICE_CLASS]}]});
        self.objects.push(reference(API_VERSION, "DeviceClass", "", DEVICE_CLASS).with_spec(json!({})));
    }
}

fn slice(name: &str, spec: Value) -> Value {
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    reference(API_VERSION, "ResourceSlice", "", name)
        .with_spec(spec.with(json!({"driver": DRIVER, "pool": pool})))
}

fn template(name: &str) -> Value {
    reference(API_VERSION, "ResourceClaimTemplate", "default", name)
}

fn devices(random: &mut Random) -> Value {
    let device = |name| {
        let model = random.one_of([WANTED_MODEL, WANTED_MODEL, "old"]);
        json!({"name": name, "attributes": {"model": {"string": model}}})
    };
    json!(["d0", "d1"].map(device))
}

/// Returns the spec of a ResourceClaimTemplate.
fn claim(random: &mut Random) -> Value {
    let expression = format!("device.attributes['{DRIVER}'].model == '{WANTED_MODEL}'");
    let mut request = json!({"deviceClassName": DEVICE_CLASS, "count": random.one_of([1, 1, 2])});
    match random.number(0..=11) {
        0 => request["deviceClassName"] = json!("unmapped"),
        1 => request = json!({"deviceClassName": DEVICE_CLASS, "allocationMode": "All"}),
        2..=5 => request["selectors"] = json!([{"cel": {"expression": expression}}]),
        _ => {}
    }
    asking(&request)
}

fn asking(request: &Value) -> Value {
    json!({"spec": {"devices": {"requests": [{"name": "r", "exactly": request}]}}})
}

/// Adds a quota of devices to each flavor.
pub(super) fn add_quotas(groups: &mut Value, has_parent: bool, random: &mut Random) {
    groups[0]["coveredResources"] = json!(["cpu", GPU]);
    for flavor in groups[0]["flavors"].as_array_mut().into_iter().flatten() {
        let nominal = random.one_of([0, 1, 2, 3, 4, 6]);
        let quota = json!({"name": GPU, "nominalQuota": nominal.to_string()}).with(json!({
            "borrowingLimit": (has_parent && random.percent(20)).then(|| random.number(0..=2).to_string()),
            "lendingLimit": (has_parent && random.percent(20)).then(|| random.number(0..=nominal).to_string()),
        }));
        flavor["resources"] = json!([flavor["resources"][0], quota]);
    }
}

pub(super) fn resource_claims(random: &mut Random) -> Value {
    json!([{"name": "c", "resourceClaimTemplateName": random.one_of(TEMPLATES)}])
}

/// A template is immutable on a real cluster, so it is deleted and created again.
pub(super) fn replace_a_template(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let template = address(random.any(view.all(CLAIM_TEMPLATES))?);
    Some(Action::All(vec![
        Action::Delete(template.clone(), "Background"),
        Action::Create(template.with_spec(claim(random))),
    ]))
}

pub(super) fn change_the_devices(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let slice = address(view.all(RESOURCE_SLICES).next()?);
    Some(Action::Change(slice, json!({"spec": {"devices": devices(random)}})))
}
