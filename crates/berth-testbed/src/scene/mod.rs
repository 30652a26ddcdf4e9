//! Berth on either kind of server, for scenarios that are written once.
//!
//! ```ignore
//! #[tokio::test(start_paused = true)]
//! async fn a_job_that_fits_starts() {
//!     let scene = Scene::in_sandbox(json!({})).await;
//!     scene.queue(cluster_queue("team", &[("plain", 2)])).await;
//!     scene.create([job("train", "team", 2)]).await;
//!     scene.workload("train").is("Admitted=True").await;
//!     scene.job("train").has("/spec/suspend", false).await;
//! }
//! ```
//!
//! No controller but Berth runs, and no garbage is collected: a scenario plays the Job controller itself.
//! Everything here panics on failure.

mod container;
mod real;
mod subject;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::Live;
use berth_api::config::{DEFAULT_NAMESPACE, Settings};
use berth_api::v1alpha1::{self, AlphaKind};
use berth_embedded::{Embedded, Replica};
use berth_sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::real::Deployment;
pub use self::subject::Subject;
use crate::fixtures::{self, With, named};
use crate::programs::retry;
use crate::{Api, Patch, reference};

/// How long anything that is expected may take.
const PATIENCE: Duration = Duration::from_secs(30);

/// A sandbox with Berth installed and no replica, made by copying one that the whole process shares.
pub async fn installed_sandbox(
    version: KueueVersion,
    change: impl FnOnce(&mut berth_sandbox::Settings),
) -> Embedded {
    static ORIGINALS: [OnceCell<Embedded>; KueueVersion::ALL.len()] =
        [const { OnceCell::const_new() }; KueueVersion::ALL.len()];
    let start = jiff::Timestamp::constant(1_767_225_600, 0);
    // A scenario that rests on the order of UIDs fails under some seeds, as it would now and then on a real server.
    let seed = std::env::var("BERTH_SANDBOX_SEED").map_or(0, |it| it.parse().expect("a seed is a number"));
    let mut settings = berth_sandbox::Settings { start, seed, ..Default::default() };
    let install = || Embedded::install(Sandbox::new(settings.clone()), DEFAULT_NAMESPACE, version);
    let original = ORIGINALS[version as usize].get_or_try_init(install).await.expect("the install is valid");
    change(&mut settings);
    original.fork(settings)
}

pub struct Scene {
    /// A client with every right.
    pub api: Api,
    version: KueueVersion,
    configuration: Value,
    stage: Stage,
}

enum Stage {
    Sandbox(Embedded, Option<Replica>),
    Real(Box<Deployment>),
}

impl Scene {
    /// Among the fields of a Configuration, it stands for the flag.
    pub const LIVE_CONFIG: &str = "--live-config";
    /// Among the fields of the first Configuration, it chooses the install. Without it, that is the oldest.
    pub const KUEUE_VERSION: &str = "--kueue-version";

    fn version_in(configuration: &Value) -> KueueVersion {
        let given = configuration[Self::KUEUE_VERSION].as_str();
        given.map(|text| text.parse().expect("bad version")).unwrap_or_default()
    }

    /// `configuration` holds fields of the manager's Configuration.
    pub async fn in_sandbox(configuration: Value) -> Self {
        let embedded =
            installed_sandbox(Self::version_in(&configuration), |settings| settings.collect_garbage = false)
                .await;
        let api = Api::in_process(embedded.sandbox());
        Self::open(api, configuration, Stage::Sandbox(embedded, None)).await
    }

    /// Starts a real control plane, installs what `binary manifests` prints, and runs `binary` under that
    /// install's ServiceAccount.
    pub async fn on_cluster(binary: &Path, configuration: Value) -> Self {
        let deployment = Deployment::install(binary, Self::version_in(&configuration))
            .await
            .expect("cannot install Berth");
        let scene =
            Self::open(deployment.cluster().api(), configuration, Stage::Real(Box::new(deployment))).await;
        scene.await_watches().await;
        scene
    }

    /// A new CA bundle in a CRD ends its watches, and until its cache is back the server says to retry in a second.
    async fn await_watches(&self) {
        for kind in ["Cohort", "ClusterQueue", "LocalQueue", "Workload", "MultiKueueCluster"] {
            let opened =
                async || self.api.watch(&named(kind, "")).await.map(drop).map_err(|it| it.to_string());
            retry(PATIENCE, opened).await.unwrap_or_else(|last| panic!("cannot watch {kind}: {last}"));
        }
        tokio::time::sleep(Duration::from_millis(1500)).await;
    }

    async fn open(api: Api, configuration: Value, stage: Stage) -> Self {
        let mut scene = Self { api, version: Self::version_in(&configuration), configuration, stage };
        scene.start_manager().await;
        scene
    }

    /// The sandbox and its replica, unless this is a real cluster or the manager is down.
    pub fn embedded(&self) -> Option<(&Embedded, &Replica)> {
        match &self.stage {
            Stage::Sandbox(embedded, replica) => Some((embedded, replica.as_ref()?)),
            Stage::Real(_) => None,
        }
    }

    /// Gives this cluster a MultiKueueCluster of that name for `worker`, which is on the same kind of server.
    pub async fn add_worker(&self, name: &str, worker: &Self) {
        let kubeconfig = match (&self.stage, &worker.stage) {
            (Stage::Sandbox(home, _), Stage::Sandbox(worker, _)) => home.route_to(name, worker.client()),
            (_, Stage::Real(worker)) => {
                std::fs::read_to_string(worker.cluster().kubeconfig()).expect("no kubeconfig")
            }
            (Stage::Real(_), Stage::Sandbox(..)) => panic!("a real cluster cannot reach into this process"),
        };
        for object in berth_embedded::worker_objects(name, DEFAULT_NAMESPACE, &kubeconfig) {
            self.api.force().apply(&object).await.expect("cannot add a worker");
        }
    }

    /// The control plane, unless this is the sandbox.
    pub fn cluster(&self) -> Option<&crate::Cluster> {
        match &self.stage {
            Stage::Sandbox(..) => None,
            Stage::Real(deployment) => Some(deployment.cluster()),
        }
    }

    /// Kills the manager, and removes its Lease so that the next one need not wait.
    pub async fn kill_manager(&mut self) {
        match &mut self.stage {
            Stage::Sandbox(_, replica) => drop(replica.take()),
            Stage::Real(deployment) => deployment.kill(),
        }
        let leases = reference("coordination.k8s.io/v1", "Lease", DEFAULT_NAMESPACE, "");
        self.api.delete(&leases).await.expect("cannot remove the Lease");
    }

    /// Returns once its webhooks answer.
    pub async fn start_manager(&mut self) {
        let live = self.configuration[Self::LIVE_CONFIG].as_str();
        let configuration = berth_api::config::blank()
            .with(self.configuration.clone())
            .with(json!({Self::LIVE_CONFIG: null, Self::KUEUE_VERSION: null}));
        match &mut self.stage {
            Stage::Sandbox(embedded, replica) => {
                let mut settings =
                    Settings::from_value(self.version, configuration, None, None).expect("bad Configuration");
                settings.live = live.map(|name| Live { config_map: name.into(), ..Live::default() });
                *replica = Some(embedded.start(Arc::new(settings)));
            }
            Stage::Real(deployment) => deployment.start(configuration, live).expect("cannot run the manager"),
        }
        let (trial, probe) = (self.api.with("dryRun", "All"), fixtures::job("probe", "probe", 1));
        let suspended = async || match trial.create(&probe).await {
            Ok(job) if job["spec"]["suspend"] == true => Ok(()),
            other => Err(format!("{other:?}")),
        };
        let answered = retry(PATIENCE * 2, suspended).await;
        answered.unwrap_or_else(|last| panic!("the webhooks do not answer: {last}\n{}", self.log()));
    }

    /// Makes way for the next scenario: removes the last one's objects, and changes the Configuration.
    pub async fn clear(&mut self, configuration: Value) {
        let kinds = ["Workload", "LocalQueue", "ClusterQueue", "Cohort", "AdmissionCheck", "ResourceFlavor"];
        let own = kinds.into_iter().chain(["Topology", "WorkloadPriorityClass"]).map(|kind| named(kind, ""));
        let owners = [("batch/v1", "Job"), ("apps/v1", "StatefulSet"), ("apps/v1", "Deployment")];
        let [jobs, pods] = [&owners[..], &[("v1", "Pod")]]
            .map(|kinds| kinds.iter().map(|(version, kind)| reference(version, kind, "default", "")));
        let alpha = AlphaKind::ALL.iter().filter(|_| self.version >= KueueVersion::V0_20);
        let own = alpha.map(|kind| reference(v1alpha1::API_VERSION, kind.as_str(), "", "")).chain(own);
        // A Workload that is gone does not wait for its pods to be replaced.
        for collection in jobs.chain(own).chain(pods).chain([reference("v1", "Node", "", "")]) {
            let emptied = async || {
                self.api.delete(&collection).await.map_err(|error| error.to_string())?;
                let left = self.api.list(&collection).await.map_err(|error| error.to_string())?;
                left.first().map_or(Ok(()), |object| Err(object.to_string()))
            };
            retry(PATIENCE, emptied).await.unwrap_or_else(|left| panic!("cannot remove {left}"));
        }
        self.reconfigure(configuration).await;
    }

    /// Restarts the manager if this is another Configuration.
    pub async fn reconfigure(&mut self, configuration: Value) {
        if std::mem::replace(&mut self.configuration, configuration) != self.configuration {
            self.kill_manager().await;
            self.start_manager().await;
        }
    }

    /// What the manager's process has printed.
    pub fn log(&self) -> String {
        match &self.stage {
            Stage::Sandbox(..) => String::new(),
            Stage::Real(deployment) => deployment.log(),
        }
    }

    /// Starts the manager's process again, with one more flag. The sandbox's manager takes no flags.
    pub async fn restart_with_flag(&mut self, flag: &str) {
        let Stage::Real(deployment) = &mut self.stage else { panic!("{flag} needs a real cluster") };
        deployment.add_flag(flag);
        self.kill_manager().await;
        self.start_manager().await;
    }

    /// Starts the manager again, from the image `berth` of an OCI layout. Returns the UID that it runs as.
    pub async fn restart_from_image(&mut self, layout: &Path, is_static: bool) -> Option<u64> {
        let Stage::Real(deployment) = &mut self.stage else { panic!("an image needs a real cluster") };
        let container = container::Container::unpack(deployment.cluster(), layout, is_static).await;
        let user = deployment.container.insert(container.expect("cannot unpack the image")).user();
        self.kill_manager().await;
        self.start_manager().await;
        user
    }

    /// Creates each object, and writes its status if it has one.
    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.api.create(&object).await.unwrap_or_else(|error| panic!("cannot create {object}: {error}"));
            if let Some(status) = object.get("status") {
                let patch = Patch::Merge(json!({"status": status}));
                self.api.status().patch(&object, patch).await.expect("cannot write a status");
            }
        }
    }

    /// Creates a ClusterQueue with its flavors and a LocalQueue of its name, and waits until they are active.
    pub async fn queue(&self, cluster_queue: Value) {
        for flavor in cluster_queue["spec"]["resourceGroups"][0]["flavors"].as_array().into_iter().flatten() {
            let flavor = fixtures::flavor(flavor["name"].as_str().unwrap_or_default());
            if self.api.get(&flavor).await.is_err() {
                self.create([flavor]).await;
            }
        }
        let name = cluster_queue["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        self.create([cluster_queue, fixtures::local_queue(&name)]).await;
        self.object("LocalQueue", &name).is("Active=True").await;
    }

    /// An object of one of Kueue's kinds.
    pub fn object(&self, kind: &str, name: &str) -> Subject<'_> {
        self.subject(named(kind, name))
    }

    pub fn job(&self, name: &str) -> Subject<'_> {
        self.subject(reference("batch/v1", "Job", "default", name))
    }

    /// The Workload that the Job of this name controls.
    pub fn workload(&self, job: &str) -> Subject<'_> {
        Subject::controlled_by(self, named("Workload", ""), job)
    }

    /// Any object that `like` names.
    pub fn subject(&self, like: Value) -> Subject<'_> {
        Subject::named(self, like)
    }
}
