//! What Trainer appends to a `tune run` command. It changes no charge, but a Workload that lacked it
//! would not match its job after a swap of managers, and the job would be restarted.

use berth_api::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::render::PORT;
use crate::json;

const KEPT_SETTINGS: [&str; 4] =
    ["output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir"];

/// `container` is the runtime's own.
pub(super) fn arguments(train_job: &Value, container: &Value, nodes: i64) -> Vec<String> {
    let (spec, trainer) = (&train_job["spec"], &train_job["spec"]["trainer"]);
    if trainer["command"] != json!(["tune", "run"]) {
        return Vec::new();
    }
    let resources = Some(&trainer["resourcesPerNode"])
        .filter(|given| given.is_object())
        .unwrap_or(&container["resources"]);
    let gpus = amount(resources, |name| name.to_lowercase().contains("gpu")).map_or(0, Quantity::units_ceil);
    let cpus = || amount(resources, |name| name == "cpu").map_or(0, Quantity::units_ceil).max(1);
    let processes =
        trainer["numProcPerNode"].as_i64().map_or_else(|| if gpus == 0 { cpus() } else { gpus }, i128::from);

    let mentions = |setting: &str| {
        json::items(&trainer["args"]).filter_map(Value::as_str).any(|argument| argument.contains(setting))
    };
    let (method, variant) = match nodes {
        1 if mentions("model.quantize_base") && !mentions("model.use_dora") => ("lora", "qlora"),
        1 if mentions("model.lora_attn_modules") => ("lora", "lora"),
        2.. => ("full", "full_multinode"),
        _ => ("full", "full"),
    };
    let (layout, suffix) = match nodes == 1 && (processes == 1 || gpus == 1) {
        true => ("single_device", "_single_device"),
        false => ("distributed", ""),
    };
    let model = match spec["runtimeRef"]["name"].as_str().unwrap_or_default().split('-').collect::<Vec<_>>()[..]
    {
        [_, family, size] => format!("{}/{}", family.replace('.', "_"), size.to_uppercase()),
        _ => String::new(),
    };
    let name = train_job["metadata"]["name"].as_str().unwrap_or_default();
    let meeting =
        (nodes > 1 || processes > 1).then(|| format!("--rdzv_endpoint={name}-node-0-0.{name}:{PORT}"));
    let recipe =
        [format!("{method}_finetune_{layout}"), "--config".to_owned(), format!("{model}_{variant}{suffix}")];
    let is_kept =
        |word: &&str| word.split('=').next().is_some_and(|setting| KEPT_SETTINGS.contains(&setting));
    let kept =
        json::items(&container["command"]).filter_map(Value::as_str).filter(is_kept).map(str::to_owned);
    meeting.into_iter().chain(recipe).chain(kept).collect()
}

fn amount(resources: &Value, wanted: impl Fn(&str) -> bool) -> Option<Quantity> {
    let all = ["requests", "limits"].into_iter().filter_map(|list| resources[list].as_object()).flatten();
    all.filter(|(name, _)| wanted(name))
        .filter_map(|(_, amount)| Quantity::deserialize(amount).ok())
        .find(|it| !it.is_zero())
}
