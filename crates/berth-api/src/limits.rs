//! The size limits on users' objects. `docs/manager.md` lists them.

use std::collections::BTreeSet;

use serde_json::Value;

const MAX_CONTAINERS: usize = 1000;
/// This is as many as a ClusterQueue can cover.
pub(crate) const MAX_RESOURCES: usize = 256;
pub(crate) const MAX_ANNOTATION_BYTES: usize = 64 << 10;

/// The error is the cause of a refusal.
pub fn check_pod_template(template: &Value) -> Result<(), String> {
    let lists = ["initContainers", "containers"].map(|list| template["spec"][list].as_array());
    let containers = || lists.into_iter().flatten().flatten();
    let count = containers().count();
    if count > MAX_CONTAINERS {
        return Err(format!("it has {count} containers, and the limit is {MAX_CONTAINERS}"));
    }
    let owners = containers().chain([&template["spec"]]);
    let amounts =
        owners.flat_map(|it| [&it["resources"]["requests"], &it["resources"]["limits"], &it["overhead"]]);
    let names: BTreeSet<_> =
        amounts.filter_map(Value::as_object).flat_map(|amounts| amounts.keys()).collect();
    match names.len() {
        count if count > MAX_RESOURCES => {
            Err(format!("it names {count} resources, and the limit is {MAX_RESOURCES}"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_may_reach_each_limit_but_not_pass_it() {
        let pod = |containers: usize, resources: usize| {
            let limits: serde_json::Map<_, _> =
                (0..resources).map(|it| (format!("a.b/{it}"), json!(1))).collect();
            let init = vec![json!({}); containers - 1];
            check_pod_template(
                &json!({"spec": {"initContainers": init, "containers": [{"resources": {"limits": limits}}]}}),
            )
        };
        assert_eq!(pod(1000, 256), Ok(()));
        assert_eq!(pod(1001, 1), Err("it has 1001 containers, and the limit is 1000".to_owned()));
        assert_eq!(pod(1, 257), Err("it names 257 resources, and the limit is 256".to_owned()));
    }
}
