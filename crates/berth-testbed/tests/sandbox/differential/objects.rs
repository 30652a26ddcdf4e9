//! Random objects, from so few values that managers often meet on a field.

use berth_testbed::reference;
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

pub(super) struct Dice(pub ChaCha8Rng);

impl Dice {
    pub(super) fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    pub(super) fn below(&mut self, limit: u32) -> u32 {
        self.0.random_range(0..limit)
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    /// Some of the choices, in any order.
    fn some<T: Clone>(&mut self, choices: &[T]) -> Vec<T> {
        let mut chosen: Vec<T> = choices.iter().filter(|_| self.chance(45)).cloned().collect();
        chosen.shuffle(&mut self.0);
        chosen
    }

    /// Keeps each field with the given chance.
    fn thin(&mut self, percent: u32, mut object: Value) -> Value {
        object.as_object_mut().unwrap().retain(|_, _| self.chance(percent));
        object
    }

    fn word(&mut self) -> &'static str {
        self.pick(&["red", "blue"])
    }

    fn words(&mut self) -> Value {
        self.some(&["a", "b", "c"]).into_iter().map(|key| (key, self.word())).collect()
    }

    fn keyed(&mut self, key: &str, names: &[&str], mut item: impl FnMut(&mut Self) -> Value) -> Value {
        let mut names = self.some(names);
        if self.chance(3) {
            names.extend(names.first().copied());
        }
        let named = |name| {
            let mut item = item(self);
            item[key] = json!(name);
            item
        };
        names.into_iter().map(named).collect()
    }

    fn shape(&mut self) -> Value {
        let shape = json!({"width": self.below(2), "height": self.below(2)});
        self.thin(60, shape)
    }

    fn anything(&mut self, depth: u32) -> Value {
        match if depth == 0 { self.below(3) } else { self.below(6) } {
            0 => json!(self.word()),
            1 => json!(self.some(&[1, 2])),
            2 => json!(self.chance(50)),
            _ => self.some(&["p", "q"]).into_iter().map(|key| (key, self.anything(depth - 1))).collect(),
        }
    }
}

pub(super) struct Subject {
    pub reference: Value,
    versions: Vec<&'static str>,
}

impl Subject {
    pub(super) fn choose(dice: &mut Dice, name: String) -> Self {
        let (kind, versions) = match dice.below(10) {
            0 => ("ConfigMap", vec!["v1"]),
            1..=3 => ("Job", vec!["batch/v1"]),
            4 => ("Widget", vec!["example.com/v1", "example.com/v2"]),
            _ => ("Widget", vec!["example.com/v1"]),
        };
        Self { reference: reference(versions[0], kind, "default", &name), versions }
    }

    pub(super) fn kind(&self) -> &str {
        self.reference["kind"].as_str().unwrap()
    }

    /// The object's name, in any of its versions.
    pub(super) fn address(&self, dice: &mut Dice) -> Value {
        let mut address = self.reference.clone();
        address["apiVersion"] = dice.pick(&self.versions).into();
        address
    }

    /// Random fields, without a name. `whole` includes those that a creation needs.
    pub(super) fn content(&self, dice: &mut Dice, status: bool, whole: bool) -> Value {
        let mut content = match self.kind() {
            "ConfigMap" => {
                let data = json!({"data": dice.words(), "binaryData": {"z": dice.pick(&["AA==", "AQ=="])}});
                dice.thin(70, data)
            }
            "Job" => json!({"spec": job_spec(dice, whole), "status": job_status(dice)}),
            _ => json!({"spec": widget_spec(dice), "status": widget_status(dice)}),
        };
        if dice.chance(85) {
            content.as_object_mut().unwrap().remove(if status { "spec" } else { "status" });
        }
        let owners = dice.keyed(
            "uid",
            &["u1", "u2"],
            |dice| json!({"apiVersion": "v1", "kind": "Pod", "name": dice.word()}),
        );
        let finalizers = dice.some(&["example.com/a", "example.com/b"]);
        let metadata = json!({"labels": dice.words(), "annotations": dice.words(), "finalizers": finalizers, "ownerReferences": owners});
        content["metadata"] = dice.thin(20, metadata);
        content
    }
}

fn widget_spec(dice: &mut Dice) -> Value {
    let parts = dice.keyed("name", &["a", "b", "c", "d"], |dice| {
        let part = json!({"count": dice.below(3), "color": dice.word(), "tags": dice.some(&["x", "y"])});
        dice.thin(45, part)
    });
    let ports = dice.some(&[
        json!({"port": 80}),
        json!({"port": 80, "protocol": "UDP"}),
        json!({"port": 443, "protocol": "TCP"}),
    ]);
    let ports = ports.into_iter().map(|mut port| {
        if dice.chance(50) {
            port["name"] = dice.word().into();
        }
        port
    });
    let ports: Value = ports.collect();
    let shapes: Value = dice.some(&["a", "b"]).into_iter().map(|key| (key, dice.shape())).collect();
    let spec = json!({
        "size": dice.below(4), "limit": 2 + dice.below(3), "mode": dice.pick(&["fast", "slow"]),
        "serial": dice.pick(&["1", "1", "1", "2"]), "note": dice.pick(&[json!("hello"), Value::Null]),
        "amount": dice.pick(&[json!(1), json!("1"), json!("half")]),
        "steps": dice.some(&["a", "b", "c"]), "tags": dice.some(&["a", "b", "c", "d"]), "parts": parts, "ports": ports,
        "settings": dice.words(), "selector": dice.words(), "shape": dice.shape(), "shapes": shapes, "origin": dice.shape(),
        "free": {"p": dice.anything(2)},
    });
    let mut spec = dice.thin(25, spec);
    if dice.chance(8) {
        let odd = [
            ("size", json!(-1)),
            ("size", json!("big")),
            ("mode", json!("idle")),
            ("mode", Value::Null),
            ("unknown", json!(1)),
            ("note", json!("far too long")),
            ("shape", Value::Null),
            ("tags", Value::Null),
            ("parts", json!([{"color": "red"}])),
        ];
        let (field, value) = dice.pick(&odd);
        spec[field] = value;
    }
    spec
}

fn widget_status(dice: &mut Dice) -> Value {
    let conditions = dice.keyed("type", &["Ready", "Busy", "Late"], |dice| {
        let condition = json!({"status": dice.pick(&["True", "False"]), "message": dice.word()});
        dice.thin(85, condition)
    });
    let status = json!({"phase": dice.word(), "shape": dice.shape(), "conditions": conditions});
    dice.thin(60, status)
}

fn job_spec(dice: &mut Dice, whole: bool) -> Value {
    let tolerations = dice.keyed("key", &["gpu", "spot"], |_| json!({"operator": "Exists"}));
    let gates = dice.some(&[json!({"name": "example.com/a"}), json!({"name": "example.com/b"})]);
    let pod = json!({"nodeSelector": dice.words(), "tolerations": tolerations, "schedulingGates": gates});
    let mut pod = dice.thin(30, pod);
    if whole || dice.chance(60) {
        let cpu =
            if dice.chance(10) { json!(0.5) } else { dice.pick(&[json!("1"), json!("1000m"), json!(1)]) };
        let env = if dice.chance(10) {
            dice.keyed("name", &["A", "B"], |dice| json!({"value": dice.word()}))
        } else {
            json!([])
        };
        pod["containers"] = json!([{"name": "main", "image": "busybox:1", "env": env, "resources": {"requests": {"cpu": cpu}}}]);
        pod["restartPolicy"] = "Never".into();
    }
    let spec = json!({"suspend": dice.chance(80), "parallelism": dice.below(3), "backoffLimit": dice.below(3), "ttlSecondsAfterFinished": 60});
    let mut spec = dice.thin(45, spec);
    if whole || dice.chance(60) {
        let metadata = json!({"labels": {"team": dice.word()}, "annotations": dice.words()});
        spec["template"] = json!({"metadata": dice.thin(30, metadata), "spec": pod});
    }
    spec
}

fn job_status(dice: &mut Dice) -> Value {
    let conditions =
        dice.keyed("type", &["Suspended", "Custom"], |dice| json!({"status": dice.pick(&["True", "False"])}));
    let start = dice.pick(&["2026-01-01T00:00:00Z", "2026-01-01T02:00:00+01:00"]);
    let status = json!({"active": dice.below(3), "ready": dice.below(2), "succeeded": dice.below(3), "startTime": start, "conditions": conditions});
    dice.thin(40, status)
}
