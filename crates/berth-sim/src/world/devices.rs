//! Dynamic Resource Allocation: the classes, templates and ResourceSlice of a run, and what admins do to them.

use berth_testbed::fixtures::With;
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::{Deed, address};
use crate::dice::Dice;
use crate::view::{CLAIM_TEMPLATES, GPU, RESOURCE_SLICES, View};

pub(crate) const DEVICE_CLASS: &str = "cards";
pub(crate) const RESOURCE_SLICE: &str = "pool";
/// The one selector of a run matches the devices of this model.
pub(crate) const WANTED_MODEL: &str = "new";
const DRIVER: &str = "gpu.example.com";
const TEMPLATES: [&str; 2] = ["t0", "t1"];

impl Setup {
    pub(super) fn add_devices(&mut self, dice: &mut Dice) {
        self.configuration["resources"] =
            json!({"deviceClassMappings": [{"name": GPU, "deviceClassNames": [DEVICE_CLASS]}]});
        let object = |kind, namespace, name| reference("resource.k8s.io/v1", kind, namespace, name);
        let pool = json!({"name": RESOURCE_SLICE, "generation": 1, "resourceSliceCount": 1});
        self.objects.extend([
            object("DeviceClass", "", DEVICE_CLASS).with_spec(json!({})),
            object("ResourceSlice", "", RESOURCE_SLICE).with_spec(
                json!({"driver": DRIVER, "allNodes": true, "pool": pool, "devices": devices(dice)}),
            ),
        ]);
        self.objects.extend(
            TEMPLATES.map(|name| object("ResourceClaimTemplate", "default", name).with_spec(claim(dice))),
        );
    }
}

fn devices(dice: &mut Dice) -> Value {
    let device = |name| {
        let model = dice.one_of([WANTED_MODEL, WANTED_MODEL, "old"]);
        json!({"name": name, "attributes": {"model": {"string": model}}})
    };
    json!(["d0", "d1"].map(device))
}

/// Returns the spec of a ResourceClaimTemplate.
fn claim(dice: &mut Dice) -> Value {
    let expression = format!("device.attributes['{DRIVER}'].model == '{WANTED_MODEL}'");
    let mut request = json!({"deviceClassName": DEVICE_CLASS, "count": dice.one_of([1, 1, 2])});
    match dice.number(0..=11) {
        0 => request["deviceClassName"] = json!("unmapped"),
        1 => request = json!({"deviceClassName": DEVICE_CLASS, "allocationMode": "All"}),
        2..=5 => request["selectors"] = json!([{"cel": {"expression": expression}}]),
        _ => {}
    }
    json!({"spec": {"devices": {"requests": [{"name": "r", "exactly": request}]}}})
}

/// Adds a quota of devices to each flavor.
pub(super) fn add_quotas(groups: &mut Value, has_parent: bool, dice: &mut Dice) {
    groups[0]["coveredResources"] = json!(["cpu", GPU]);
    for flavor in groups[0]["flavors"].as_array_mut().into_iter().flatten() {
        let nominal = dice.one_of([0, 1, 2, 3, 4, 6]);
        let quota = json!({"name": GPU, "nominalQuota": nominal.to_string()}).with(json!({
            "borrowingLimit": (has_parent && dice.percent(20)).then(|| dice.number(0..=2).to_string()),
            "lendingLimit": (has_parent && dice.percent(20)).then(|| dice.number(0..=nominal).to_string()),
        }));
        flavor["resources"] = json!([flavor["resources"][0], quota]);
    }
}

pub(super) fn resource_claims(dice: &mut Dice) -> Value {
    json!([{"name": "c", "resourceClaimTemplateName": dice.one_of(TEMPLATES)}])
}

/// A template is immutable on a real cluster, so it is deleted and created again.
pub(super) fn replace_a_template(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let template = address(dice.any(view.all(CLAIM_TEMPLATES))?);
    Some(Deed::All(vec![
        Deed::Delete(template.clone(), "Background"),
        Deed::Create(template.with_spec(claim(dice))),
    ]))
}

pub(super) fn change_the_devices(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let slice = address(view.all(RESOURCE_SLICES).next()?);
    Some(Deed::Change(slice, json!({"spec": {"devices": devices(dice)}})))
}
