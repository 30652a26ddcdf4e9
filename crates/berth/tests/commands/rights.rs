//! What only a real server has: RBAC, impersonation and the visibility API.

use berth_testbed::fixtures::With;
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::json;

use crate::{Shell, busy_queue};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(crate) async fn an_ordinary_user_sees_positions_and_is_told_what_is_forbidden(
    scene: &Scene,
    shell: &mut Shell,
) {
    busy_queue(scene).await;
    let rules = json!([{
        "apiGroups": ["kueue.x-k8s.io", "visibility.kueue.x-k8s.io"],
        "resources": ["workloads", "localqueues", "localqueues/pendingworkloads"],
        "verbs": ["get", "list"],
    }]);
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "readers"}],
    });
    let of_kind = |kind| reference(&format!("{RBAC}/v1"), kind, "default", "reader");
    scene.create([of_kind("Role").with(json!({"rules": rules})), of_kind("RoleBinding").with(binding)]).await;
    // The aggregation layer takes a moment to reach a new manager.
    let as_reader = "berth list workload --as ada --as-group readers";
    shell
        .output(&format!(
            "for _ in $(seq 60); do {as_reader} | grep -q 'PENDING  *0' && break; sleep 1; done"
        ))
        .await;
    shell.run(as_reader).await;
    shell
        .run(
            "
        berth stop lq team --as ada --as-group readers
        berth list cq --as ada
        berth top --as ada
        berth lint --as ada 2>&1 | tail -1
        berth snapshot --as ada saved.json 2>&1 | tail -1; test -e saved.json
    ",
        )
        .await;
    shell.check(expect_file!["transcripts/rights.txt"]);
}
