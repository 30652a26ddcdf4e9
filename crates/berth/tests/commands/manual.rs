//! The manual's examples and links.

use std::fs;
use std::path::{Path, PathBuf};

use berth_api::KueueVersion;
use berth_api::config::Settings;
use berth_api::documents::read_values;
use berth_jobs::JobKind;
use berth_testbed::fixtures::{KUEUE, With};
use berth_testbed::{Scene, reference};
use regex::Regex;
use serde_json::json;

use crate::Shell;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let files = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = files.filter(|path| path.extension().unwrap() == "md").chain([root().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for (path, text) in pages() {
        let own = text.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        found.extend(own.map(|block| (path.clone(), block.to_owned())));
    }
    assert!(!found.is_empty());
    found
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || *it == '-').collect()
    };
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for (page, text) in pages() {
        for link in link.captures_iter(&text) {
            let target = if link[1].is_empty() { page.clone() } else { page.with_file_name(&link[1]) };
            let has = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(
                target.exists() && link.get(2).is_none_or(|it| has(it.as_str())),
                "{page:?}: {}",
                &link[0]
            );
        }
    }
}

#[tokio::test]
async fn every_command_has_the_flags_that_it_is_shown_with() {
    let (shell, command) = (Shell::without_cluster(), Regex::new(r"(?m)^(?:\$ )?(berth\b[^#|\n]*)").unwrap());
    for (page, block) in [blocks("sh"), blocks("console")].concat() {
        for line in command.captures_iter(&block) {
            let output = shell.output(&format!("{} --help", line[1].split(" -- ").next().unwrap())).await;
            assert!(output.contains("Usage:") && !output.contains("exit status"), "{page:?}: {output}");
        }
    }
}

#[tokio::test]
async fn transcripts_of_the_examples_are_true() {
    let scene = Scene::in_sandbox(json!({})).await;
    let shell = Shell::on(&scene).await;
    std::os::unix::fs::symlink(root().join("examples"), shell.path("examples")).unwrap();
    for file in ["queues", "jobs"] {
        let text = fs::read(root().join(format!("examples/quickstart/{file}.yaml"))).unwrap();
        scene.create(read_values(&text).unwrap()).await;
    }
    scene.job("pretrain").runs().await;
    for field in ["/status/pendingWorkloads", "/status/admittedWorkloads"] {
        scene.object("ClusterQueue", "research").has(field, 1).await;
    }
    for (page, block) in blocks("console") {
        if page.ends_with("start.md") || block.contains(" examples/") {
            for (line, shown) in block.split("$ ").filter_map(|exchange| exchange.split_once('\n')) {
                assert_eq!(shell.output(&format!("{line} 2>/dev/null")).await, shown, "{page:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_four_teams_run_their_jobs_and_one_borrows() {
    let scene = Scene::in_sandbox(json!({Scene::KUEUE_VERSION: "0.20"})).await;
    for file in ["trial/nodes", "hardware", "policy", "quota", "teams", "trial/jobs"] {
        let text = fs::read(root().join(format!("examples/teams/{file}.yaml"))).unwrap();
        scene.create(read_values(&text).unwrap()).await;
    }
    for (team, job) in [("vision", "pretrain"), ("speech", "transcribe"), ("language", "translate")] {
        scene.subject(reference("batch/v1", "Job", team, job)).runs().await;
    }
    let gpus = json!({"name": "nvidia.com/gpu", "total": "32", "borrowed": "16"});
    scene.object("ClusterQueue", "vision").has("/status/flavorsUsage/0/resources/2", gpus).await;
}

#[tokio::test(start_paused = true)]
async fn every_object_and_setting_is_accepted() {
    let scene = Scene::in_sandbox(json!({Scene::KUEUE_VERSION: "0.20"})).await;
    let documents = blocks("yaml").into_iter().flat_map(|(_, block)| read_values(block.as_bytes()).unwrap());
    for document in documents {
        let is_setting = ["resources", "featureGates"].iter().any(|key| document.get(key).is_some());
        let outcome = match document["kind"].as_str() {
            Some("JobKind") => {
                JobKind::describe(document.to_string().as_bytes()).err().map(|it| it.to_string())
            }
            _ if is_setting => {
                let blank = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
                Settings::from_value(KueueVersion::V0_20, blank.with(document.clone()), None, None)
                    .err()
                    .map(|it| it.to_string())
            }
            Some(_) => {
                let object =
                    json!({"apiVersion": KUEUE, "metadata": {"name": "example"}}).with(document.clone());
                scene.api.with("dryRun", "All").create(&object).await.err().map(|it| it.to_string())
            }
            // A part of an object.
            None => None,
        };
        assert_eq!(outcome, None, "{document}");
    }
}
