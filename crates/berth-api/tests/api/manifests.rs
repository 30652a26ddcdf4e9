use std::collections::BTreeSet;

use berth_api::KueueVersion;
use berth_api::documents::{read, to_yaml};
use berth_api::frameworks::Framework;
use berth_api::manifests::{crds, install, webhooks};
use serde_json::{Value, json};

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// What the API server demands of a schema. It also catches a rule or edit aimed at no field.
fn check_structural(schema: &Value, path: &str) {
    assert!(schema["type"].is_string() || schema["x-kubernetes-int-or-string"] == true, "{path} has no type");
    assert!(
        schema.as_object().unwrap().iter().all(|(key, value)| !value.is_null() && !key.starts_with('$')),
        "{path}"
    );
    for name in list(&schema["required"]).chain(list(&schema["x-kubernetes-list-map-keys"])) {
        let owner = schema.get("items").unwrap_or(schema);
        assert!(owner["properties"].get(name.as_str().unwrap()).is_some(), "{path} lacks {name}");
    }
    let properties =
        schema["properties"].as_object().into_iter().flatten().map(|(name, inner)| (name.as_str(), inner));
    let others =
        ["items", "additionalProperties"].into_iter().filter_map(|key| Some((key, schema.get(key)?)));
    properties.chain(others).for_each(|(name, inner)| check_structural(inner, &format!("{path}.{name}")));
}

#[test]
fn every_schema_is_structural() {
    let crds = crds("ops", KueueVersion::V0_19);
    assert_eq!(crds.len(), 11);
    for crd in &crds {
        let stored: Vec<_> = list(&crd["spec"]["versions"]).map(|version| &version["storage"]).collect();
        assert_eq!(stored, [false, true]);
        for version in list(&crd["spec"]["versions"]) {
            check_structural(
                &version["schema"]["openAPIV3Schema"],
                &format!("{} {}", crd["metadata"]["name"], version["name"]),
            );
        }
    }
}

#[test]
fn the_latest_install_has_one_version_of_each_kind_and_converts_nothing() {
    let crds = crds("ops", KueueVersion::V0_20);
    assert_eq!(crds.len(), 14);
    for crd in &crds {
        let [only] = &list(&crd["spec"]["versions"]).collect::<Vec<_>>()[..] else { panic!("{crd}") };
        check_structural(&only["schema"]["openAPIV3Schema"], &crd["metadata"]["name"].to_string());
    }
    let text = to_yaml(&install("ops", KueueVersion::V0_20)).unwrap();
    assert!(!text.contains("conversion") && !text.contains("v1beta1.visibility"));
}

#[test]
fn schemas_carry_the_limits_and_defaults_of_the_types() {
    let crds = crds("ops", KueueVersion::V0_19);
    let workload = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == "Workload").unwrap();
    let [older, newer] = [0, 1]
        .map(|index| &workload["spec"]["versions"][index]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
    let pod_sets = &newer["properties"]["podSets"];
    assert_eq!(
        (&pod_sets["maxItems"], &pod_sets["x-kubernetes-list-map-keys"]),
        (&json!(18), &json!(["name"]))
    );
    assert_eq!(pod_sets["items"]["properties"]["name"]["default"], "main");
    assert_eq!(pod_sets["items"]["required"], json!(["template"]));
    assert_eq!(older["required"], json!(["podSets"]));
    assert!(
        older["properties"].get("priorityClassRef").is_none()
            && newer["properties"].get("priorityClassRef").is_some()
    );
}

#[test]
fn the_install_follows_its_namespace_and_survives_yaml() {
    let objects = install("ops", KueueVersion::V0_19);
    let text = to_yaml(&objects).unwrap();
    assert!(!text.contains("kueue-system"));
    assert!(read(text.as_bytes()).unwrap().iter().map(|(_, object)| object).eq(&objects));
    let names: BTreeSet<_> =
        objects.iter().map(|it| (it["kind"].as_str(), it["metadata"]["name"].as_str())).collect();
    assert_eq!(names.len(), objects.len());
    for binding in objects
        .iter()
        .filter(|it| it.get("roleRef").is_some() && it["metadata"]["namespace"] != "kube-system")
    {
        assert!(
            names.contains(&(binding["roleRef"]["kind"].as_str(), binding["roleRef"]["name"].as_str())),
            "{binding}"
        );
    }
}

#[test]
fn the_install_calls_exactly_the_paths_in_the_table() {
    let objects = install("ops", KueueVersion::V0_19);
    let hooks = objects.iter().flat_map(|object| list(&object["webhooks"]));
    let called: BTreeSet<_> =
        hooks.map(|hook| hook["clientConfig"]["service"]["path"].as_str().unwrap().to_owned()).collect();
    assert_eq!(called, webhooks().map(|webhook| webhook.path()).collect());
    assert_eq!(called.len(), 43);
    assert!(called.contains("/mutate--v1-pod") && called.contains("/validate-kueue-x-k8s-io-v1beta2-cohort"));
}

#[test]
fn the_manager_may_change_only_its_own_webhooks_crds_and_secrets() {
    let objects = install("ops", KueueVersion::V0_19);
    let role = objects.iter().find(|object| object["metadata"]["name"] == "kueue-manager-role").unwrap();
    let sensitive = |rule: &&Value| {
        ["admissionregistration.k8s.io", "apiextensions.k8s.io"].iter().any(|it| rule["apiGroups"][0] == *it)
    };
    let unnamed: Vec<_> =
        list(&role["rules"]).filter(sensitive).filter(|rule| rule.get("resourceNames").is_none()).collect();
    assert_eq!(unnamed.iter().map(|rule| &rule["verbs"]).collect::<Vec<_>>(), [&json!(["list", "watch"]); 2]);
    assert!(
        list(&role["rules"]).flat_map(|rule| list(&rule["resources"])).all(|resource| resource != "secrets")
    );
}

/// The resources on which some of these roles allow the verb.
fn allowed<'a>(roles: impl Iterator<Item = &'a Value>, verb: &str) -> BTreeSet<&'a str> {
    let rules = roles.flat_map(|role| list(&role["rules"]));
    let allowing = rules.filter(|rule| list(&rule["verbs"]).any(|own| own == verb));
    allowing.flat_map(|rule| list(&rule["resources"])).filter_map(Value::as_str).collect()
}

#[test]
fn the_manager_may_delete_every_job_that_retention_covers() {
    let objects = install("ops", KueueVersion::V0_19);
    let deletable =
        allowed(objects.iter().filter(|it| it["metadata"]["name"] == "kueue-manager-role"), "delete");
    let serving = ["Deployment", "StatefulSet", "LeaderWorkerSet"];
    for framework in Framework::ALL {
        assert_eq!(
            deletable.contains(&*framework.plural()),
            !serving.contains(&framework.kind),
            "{framework:?}"
        );
    }
}

#[test]
fn batch_admins_manage_every_kind_of_the_api_and_batch_users_none() {
    let objects = install("ops", KueueVersion::V0_19);
    let of = |audience: &str| {
        let label = format!("rbac.kueue.x-k8s.io/{audience}");
        objects.iter().filter(move |it| it["metadata"]["labels"][&label] == "true")
    };
    for crd in crds("ops", KueueVersion::V0_19) {
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
        for verb in ["create", "delete", "list", "patch"] {
            assert!(allowed(of("batch-admin"), verb).contains(plural), "{verb} {plural}");
        }
        assert!(!allowed(of("batch-user"), "patch").contains(plural), "{plural}");
    }
    assert!(["create", "list"].iter().all(|verb| allowed(of("batch-user"), verb).contains("appwrappers")));
}
