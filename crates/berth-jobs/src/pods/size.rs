//! The fields of a pod that decide what it is charged.

use serde_json::{Map, Value, json};

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// The fields are kept as JSON text, which takes little memory and is quick to compare.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(Box<str>);

impl Size {
    pub(super) fn read(pod: &Value) -> Self {
        let mut spec = pick(&pod["spec"], &["overhead", "resourceClaims", "resources", "runtimeClassName"]);
        for list in CONTAINER_LISTS {
            spec[list] = containers(pod, list).map(|it| pick(it, &["resources", "restartPolicy"])).collect();
        }
        Self(json!({"spec": spec}).to_string().into())
    }

    pub fn template(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

fn containers<'a>(template: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    template["spec"][list].as_array().into_iter().flatten()
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter_map(|field| Some(((*field).to_owned(), object.get(field)?.clone())));
    present.collect::<Map<_, _>>().into()
}
