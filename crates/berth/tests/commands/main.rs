//! The commands that talk to a cluster, as transcripts. Each runs on the sandbox, and with `--ignored` all of them
//! share one real kube-apiserver.

#![allow(clippy::unwrap_used)]

mod bench;
mod connecting;
mod doctor;
mod import;
mod install;
mod kueuectl;
mod manual;
mod offline;
mod questions;
mod research;
mod rights;
mod shell;
mod state;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, job};
use serde_json::json;

use self::questions::{explain, moves, shadow, simulate, time};
use self::shell::Shell;

macro_rules! transcripts {
    ($($module:ident::$name:ident $(with $configuration:tt)?),+ $(,)?) => {
        $(#[tokio::test]
        async fn $name() {
            let mut scene = Scene::in_sandbox(transcripts!(@ $($configuration)?)).await;
            let mut shell = Shell::on(&scene).await;
            $module::$name(&mut scene, &mut shell).await;
        })+

        #[tokio::test]
        #[ignore = "needs etcd and kube-apiserver"]
        async fn on_a_real_server() {
            let mut scene = Scene::on_cluster(shell::BERTH.as_ref(), json!({})).await;
            rights::an_ordinary_user_sees_positions_and_is_told_what_is_forbidden(&scene, &mut Shell::on(&scene).await).await;
            doctor::a_missing_right_is_named(&scene, &Shell::on(&scene).await).await;
            $(
                scene.clear(transcripts!(@ $($configuration)?)).await;
                let mut shell = Shell::on(&scene).await;
                $module::$name(&mut scene, &mut shell).await;
            )+
        }
    };
    (@) => { json!({}) };
    (@ $configuration:tt) => { json!($configuration) };
}

transcripts![
    kueuectl::queues_are_created_listed_stopped_and_resumed,
    kueuectl::workloads_are_listed_stopped_and_deleted_with_their_jobs,
    kueuectl::connection_flags_override_the_kubeconfig,
    kueuectl::a_plugin_completes_names_and_hands_the_rest_to_kubectl,
    state::a_snapshot_keeps_no_secret_and_plans_a_change,
    state::lint_reads_the_cluster,
    doctor::what_stands_in_the_way_of_a_swap_is_named_both_ways,
    import::running_pods_are_checked_and_then_charged with {"integrations": {"frameworks": ["batch/job"]}},
    state::top_follows_the_tree with {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}},
    simulate::the_finished_workloads_of_a_cluster_are_a_trace,
    shadow::a_manager_that_decides_alike_is_agreed_with,
    time::usage_and_estimates_are_read_from_the_cluster,
    moves::windows_are_set_and_lifted_and_moves_are_foreseen,
    moves::a_shrink_is_foreseen,
    explain::a_suggestion_that_is_followed_starts_the_job,
    explain::a_job_is_followed_through_its_check_until_it_starts,
    explain::a_job_from_a_file_is_judged_and_not_created,
    explain::what_cannot_be_explained_gets_one_line,
    // It leaves the visibility API unreachable.
    explain::a_batch_user_hears_of_no_job_of_another_namespace,
];

/// The queue `team` of two cores, in which `train` runs and `tune` waits.
async fn busy_queue(scene: &Scene) {
    scene.queue(cluster_queue("team", &[("plain", 2)])).await;
    scene.create([job("train", "team", 2)]).await;
    scene.job("train").runs().await;
    scene.create([job("tune", "team", 1).labelled("stage", "late")]).await;
    scene.workload("tune").is("QuotaReserved=False").await;
    for kind in ["ClusterQueue", "LocalQueue"] {
        scene.object(kind, "team").has("/status/pendingWorkloads", 1).await;
    }
}
