//! The image that `packaging/image` assembles.

use std::path::{Path, PathBuf};
use std::process::Command;

use berth_testbed::Scene;
use berth_testbed::fixtures::job;
use serde_json::json;

use crate::{full_queue, leave_waiting};

/// A release names its static binary in `BERTH_STATIC_BINARY`. Without that, the test's own binary goes into the image.
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, umoci and bubblewrap"]
async fn the_manager_runs_from_its_image_without_root_and_without_writing() {
    let (own, of_release) = (env!("CARGO_BIN_EXE_berth"), std::env::var_os("BERTH_STATIC_BINARY"));
    let mut scene = Scene::on_cluster(own.as_ref(), json!({})).await;
    let layout = scene.cluster().unwrap().folder().join("image");
    let binary = of_release.clone().map_or(PathBuf::from(own), PathBuf::from);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/image");
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    assert!(Command::new(script).arg(binary).arg(architecture).arg(&layout).status().unwrap().success());

    assert_eq!(scene.restart_from_image(&layout, of_release.is_some()).await, Some(65532));
    full_queue(&scene).await;
    leave_waiting(&scene, job("next", "team", 1)).await;
    scene.job("train").completes().await;
    scene.job("next").runs().await;
}
