//! kubectl's `-o` forms for Kubernetes objects.

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::documents;
use clap::Args;
use clap_complete::{ArgValueCandidates, CompletionCandidate};
use serde::Serialize;
use serde_json::Value;

use super::jsonpath::Template;
use crate::commands::api::{items, text};
use crate::commands::output::document;
use crate::commands::{files, printable};

const FORMS: [&str; 12] = [
    "json",
    "yaml",
    "kyaml",
    "name",
    "wide",
    "jsonpath",
    "jsonpath-as-json",
    "jsonpath-file",
    "go-template",
    "go-template-file",
    "template",
    "templatefile",
];

#[derive(Debug, Args)]
pub(super) struct PrintFlags {
    /// json, yaml, kyaml, name, wide, jsonpath[-as-json|-file]=…, or go-template[-file]=…
    #[arg(short, long, global = true, value_name = "FORM")]
    #[arg(add = ArgValueCandidates::new(|| FORMS.map(CompletionCandidate::new).into()))]
    output: Option<String>,
    /// The template or its file, where -o has none
    #[arg(long, global = true, hide_short_help = true)]
    template: Option<String>,
    /// Whether a template may ask for a field that is not there
    #[arg(long, global = true, hide_short_help = true, value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_missing_template_keys: Option<bool>,
    /// Keep managedFields in JSON and YAML
    #[arg(long, global = true, hide_short_help = true)]
    show_managed_fields: bool,
}

pub(super) struct Printer {
    form: Form,
    allows_missing: bool,
    shows_managed_fields: bool,
}

enum Form {
    Json,
    Yaml,
    Kyaml,
    Name,
    Path(Template),
    PathAsJson(Template),
    Go(Box<gtmpl_ng::Template>),
}

impl PrintFlags {
    pub(super) fn is_wide(&self) -> bool {
        self.output.as_deref() == Some("wide")
    }

    /// Returns `None` for the command's own format. Call it before any write, so that a bad template changes nothing.
    pub(super) fn printer(&self) -> anyhow::Result<Option<Printer>> {
        let output = self.output.as_deref().unwrap_or_default();
        let (name, template) =
            output.split_once('=').map_or((output, self.template.as_deref()), |it| (it.0, Some(it.1)));
        let source = || {
            let given = template.filter(|it| !it.is_empty()).context("it needs a template after `=`")?;
            if name.ends_with("file") { read(given) } else { Ok(given.to_owned()) }
        };
        let form = match name.to_lowercase().as_str() {
            "" if template.is_none() => return Ok(None),
            "wide" => return Ok(None),
            "json" => Ok(Form::Json),
            "yaml" => Ok(Form::Yaml),
            "kyaml" => Ok(Form::Kyaml),
            "name" => Ok(Form::Name),
            "jsonpath" | "jsonpath-file" => source().and_then(|it| Template::parse(&it)).map(Form::Path),
            "jsonpath-as-json" => source().and_then(|it| Template::parse(&it)).map(Form::PathAsJson),
            "" | "go-template" | "go-template-file" | "template" | "templatefile" => {
                source().and_then(go_template)
            }
            _ => Err(anyhow!("no such form; there are {}", FORMS.join(", "))),
        };
        Ok(Some(Printer {
            form: form.with_context(|| format!("-o {name}"))?,
            allows_missing: self.allow_missing_template_keys != Some(false),
            shows_managed_fields: self.show_managed_fields,
        }))
    }
}

impl Printer {
    /// Renders an object, or a list of them.
    pub(super) fn render(&self, mut object: Value) -> anyhow::Result<String> {
        if !self.shows_managed_fields && matches!(self.form, Form::Json | Form::Yaml | Form::Kyaml) {
            drop_managed_fields(&mut object);
        }
        let shown = match &self.form {
            Form::Json => json(&object)?,
            Form::Yaml => documents::to_yaml(&[object])?,
            Form::Kyaml => format!("---\n{}\n", kyaml(&object, "")),
            Form::Name => {
                let all = object.get("items").map_or(std::slice::from_ref(&object), items);
                all.iter().map(|it| full_name(it) + "\n").collect()
            }
            Form::Path(template) => template.text(&object, self.allows_missing)?,
            Form::PathAsJson(template) => {
                template.matches(&object, self.allows_missing)?.iter().map(json).collect::<Result<_, _>>()?
            }
            Form::Go(template) => {
                let shown = template
                    .render(&gtmpl_ng::Context::from(go_value(object)))
                    .context("the template fails")?;
                ensure!(
                    self.allows_missing || !shown.contains("<no value>"),
                    "the template asks for a field that is not there"
                );
                shown
            }
        };
        Ok(document(shown))
    }
}

/// Returns a name such as `clusterqueue.kueue.x-k8s.io/team`.
pub(super) fn full_name(object: &Value) -> String {
    let group = text(&object["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}"));
    let kind = text(&object["kind"]).to_lowercase();
    printable(&format!("{kind}{}/{}", group.unwrap_or_default(), text(&object["metadata"]["name"])))
}

fn read(path: &str) -> anyhow::Result<String> {
    files::read_one(path.as_ref(), |content| Ok(documents::to_text(content)?))
}

fn drop_managed_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(drop_managed_fields);
}

fn json(value: &impl Serialize) -> anyhow::Result<String> {
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut serializer)?;
    Ok(String::from_utf8(serializer.into_inner())? + "\n")
}

/// Kubernetes' flow-style subset of YAML, in which every string is quoted.
fn kyaml(value: &Value, margin: &str) -> String {
    let inner = format!("{margin}  ");
    let block = |lines: Vec<String>| {
        lines.iter().map(|line| format!("\n{inner}{line},")).collect::<String>() + "\n" + margin
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let lines =
                fields.iter().map(|(key, value)| format!("{}: {}", kyaml_key(key), kyaml(value, &inner)));
            format!("{{{}}}", block(lines.collect()))
        }
        Value::Array(all) if all.iter().all(Value::is_object) => {
            format!("[{}]", all.iter().map(|item| kyaml(item, margin)).collect::<Vec<_>>().join(", "))
        }
        Value::Array(all) => format!("[{}]", block(all.iter().map(|item| kyaml(item, &inner)).collect())),
        scalar => scalar.to_string(),
    }
}

fn kyaml_key(key: &str) -> String {
    const NOT_STRINGS: [&str; 9] = ["true", "false", "yes", "no", "y", "n", "on", "off", "null"];
    let is_plain = key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
        && !NOT_STRINGS.contains(&key.to_lowercase().as_str());
    if is_plain { key.to_owned() } else { Value::from(key).to_string() }
}

fn go_template(source: String) -> anyhow::Result<Form> {
    let mut template = gtmpl_ng::Template::default();
    match template.parse(source) {
        Ok(()) => Ok(Form::Go(template.into())),
        Err(error) => bail!("{error}"),
    }
}

fn go_value(value: Value) -> gtmpl_ng::Value {
    match value {
        Value::Null => gtmpl_ng::Value::Nil,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(all) => gtmpl_ng::Value::Array(all.into_iter().map(go_value).collect()),
        Value::Object(fields) => {
            gtmpl_ng::Value::Map(fields.into_iter().map(|(key, it)| (key, go_value(it))).collect())
        }
    }
}
