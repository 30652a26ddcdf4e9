//! CustomResourceDefinitions. One is served from the moment that it is stored.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Behavior, CONTROLLED, CUSTOM};
use crate::catalog::{self, Catalog, Conversion, Resource, Version};
use crate::error::{Fault, Problems};
use crate::json::{Json, Path};
use crate::names::NameRule;
use crate::schema::custom::Compiler;
use crate::webhook::WebhookTarget;

pub(super) const DEFINITION: Behavior =
    Behavior { update_needs_version: true, delete_returns_object: true, defaults, validate, ..CONTROLLED };

fn defaults(definition: &mut Value) {
    let spec = definition.slot(&["spec"]);
    let kind = spec["names"]["kind"].text().to_owned();
    spec.set_default(&["names", "singular"], kind.to_lowercase());
    spec.set_default(&["names", "listKind"], format!("{kind}List"));
    spec.set_default(&["conversion", "strategy"], "None");
    if let Some(service) = spec.at_mut(&["conversion", "webhook", "clientConfig", "service"]) {
        service.set_default(&["port"], 443);
    }
}

fn validate(definition: &Value, old: Option<&Value>, problems: &mut Problems) {
    let spec = &definition["spec"];
    if definition.name() != format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text()) {
        problems.invalid(
            "metadata.name",
            definition.meta("name"),
            r#"must be spec.names.plural+"."+spec.group"#,
        );
    }
    if !spec["group"].text().contains('.') {
        problems.invalid("spec.group", &spec["group"], "should be a domain with at least one dot");
    }
    NameRule::Label.check("spec.names.plural", &spec["names"]["plural"], problems);
    problems.require("spec.names.kind", &spec["names"]["kind"]);
    problems.one_of("spec.scope", &spec["scope"], &["Cluster", "Namespaced"]);
    problems.one_of("spec.conversion.strategy", &spec["conversion"]["strategy"], &["None", "Webhook"]);
    if spec["conversion"]["strategy"] == "Webhook" {
        problems
            .require("spec.conversion.webhook.clientConfig", &spec["conversion"]["webhook"]["clientConfig"]);
    }
    if spec["versions"].items().iter().filter(|version| version["storage"] == true).count() != 1 {
        problems.invalid(
            "spec.versions",
            &spec["versions"],
            "must have exactly one version marked as storage version",
        );
    }
    for (index, version) in spec["versions"].items().iter().enumerate() {
        NameRule::Label.check(format_args!("spec.versions[{index}].name"), &version["name"], problems);
    }
    if let Some(old) = old {
        problems.immutable(definition, old, &["spec", "scope"]);
        problems.immutable(definition, old, &["spec", "names", "kind"]);
    }
}

/// Fills in the status that the real server's controllers would, and compiles what is to be served.
pub(crate) fn establish(definition: &mut Value, catalog: &Catalog, problems: &mut Problems) -> Arc<Resource> {
    let resource = compile(definition, catalog, problems);
    let Some(storage) = definition["spec"]["versions"][resource.storage]["name"].as_str().map(String::from)
    else {
        return resource;
    };
    if !definition["status"]["storedVersions"].lists(&storage) {
        definition.append(&["status", "storedVersions"], storage);
    }
    definition.set(&["status", "acceptedNames"], definition["spec"]["names"].clone());
    let conditions = [("NamesAccepted", "NoConflicts"), ("Established", "InitialNamesAccepted")].map(|(kind, reason)| {
        json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": definition.meta("creationTimestamp")})
    });
    definition.set_default(&["status", "conditions"], conditions.to_vec());
    resource
}

fn compile(definition: &Value, catalog: &Catalog, problems: &mut Problems) -> Arc<Resource> {
    let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
    let sources = spec["versions"].items();
    if catalog::endpoints(&super::builtin_catalog()).any(|endpoint| spec["group"] == endpoint.group()) {
        problems.add(Fault::Forbidden, "spec.group", "the group is built in");
    }
    let unchanged = catalog
        .get(definition.name())
        .filter(|served| served.versions.iter().map(|v| &v.definition).eq(sources));
    Arc::new(Resource {
        name: definition.name().into(),
        plural: names["plural"].text().into(),
        singular: names["singular"].text().into(),
        kind: names["kind"].text().into(),
        namespaced: spec["scope"] == "Namespaced",
        short_names: names["shortNames"].texts().map(String::from).collect(),
        categories: names["categories"].texts().map(String::from).collect(),
        versions: unchanged
            .map_or_else(|| compile_versions(spec, problems), |served| served.versions.clone()),
        storage: sources.iter().position(|version| version["storage"] == true).unwrap_or(0),
        conversion: match spec["conversion"]["strategy"].text() {
            "Webhook" => Conversion::Webhook(WebhookTarget::from_client_config(
                &spec["conversion"]["webhook"]["clientConfig"],
            )),
            _ => Conversion::None,
        },
        behavior: &CUSTOM,
    })
}

fn compile_versions(spec: &Value, problems: &mut Problems) -> Arc<[Version]> {
    let mut compiler = Compiler::new(problems);
    let versions = spec["versions"].items().iter().enumerate().map(|(index, source)| {
        let field = format!("spec.versions[{index}].schema.openAPIV3Schema");
        let paths = source["selectableFields"]
            .items()
            .iter()
            .map(|field| field["jsonPath"].text().trim_start_matches('.'));
        Version {
            api_version: format!("{}/{}", spec["group"].text(), source["name"].text()),
            served: source["served"] == true,
            has_status: !source["subresources"]["status"].is_null(),
            schema: compiler
                .resource(&source["schema"]["openAPIV3Schema"], &Path::Field(&Path::Root, &field)),
            selectable: paths.map(|path| (path.into(), path.into())).collect(),
            definition: source.clone(),
        }
    });
    versions.collect()
}
