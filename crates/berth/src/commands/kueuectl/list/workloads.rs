//! `berth list workload`.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::Workload;
use berth_api::{Kind, Time, keys};
use berth_control::{JobState, JobStatus};
use clap::{Args, ValueEnum};

use super::{Namespaced, age, passes, since};
use crate::commands::api::{items, text, unless_absent};
use crate::commands::completion::names_of;
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::warn;

const VISIBLE_QUEUES: Resource =
    Resource::of("visibility.kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues");
const MAX_POSITIONS: usize = 100_000;
const MAX_TYPE_LENGTH: usize = 20;
const MAX_CAUSE_LENGTH: usize = 60;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Only those that hold quota in this ClusterQueue, or wait for it
    #[arg(short, long, value_name = "NAME", add = names_of(Kind::ClusterQueue))]
    clusterqueue: Option<String>,
    /// Only those of this LocalQueue
    #[arg(short = 'q', long, value_name = "NAME", add = names_of(Kind::LocalQueue))]
    localqueue: Option<String>,
    /// Only those of this job
    #[arg(long = "for", value_name = "TYPE[.GROUP]/NAME")]
    job: Option<String>,
    /// Only those in this state; repeatable
    #[arg(long, ignore_case = true, value_delimiter = ',')]
    status: Vec<Status>,
    #[command(flatten)]
    flags: Namespaced,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
enum Status {
    All,
    Pending,
    QuotaReserved,
    Admitted,
    Finished,
    TimedOut,
    Failed,
}

impl Status {
    /// kueuectl's four states go by how far a Workload has come, so a failed one has finished too.
    fn includes(self, workload: &Workload, now: Time) -> bool {
        let stages = [
            ("Finished", Self::Finished),
            ("Admitted", Self::Admitted),
            ("QuotaReserved", Self::QuotaReserved),
        ];
        let reached = stages.into_iter().find(|(kind, _)| since(&workload.status.conditions, kind).is_some());
        match (self, job_status(workload, now).state) {
            (Self::All, _) | (Self::TimedOut, JobState::TimedOut) | (Self::Failed, JobState::Failed) => true,
            (Self::Pending, JobState::TimedOut) => false,
            _ => self == reached.map_or(Self::Pending, |(_, status)| status),
        }
    }
}

fn job_status(workload: &Workload, now: Time) -> JobStatus {
    JobStatus::of(workload.spec.active, &workload.status, now.0)
}

/// kueuectl's words are used where it has them.
fn status_cell(status: &JobStatus) -> String {
    let word = match status.state {
        JobState::Waiting => "PENDING",
        JobState::Reserved => "QUOTARESERVED",
        JobState::Running => "ADMITTED",
        JobState::UnderNotice => "NOTICE",
        JobState::Stopping => "STOPPING",
        JobState::Deactivated => "DEACTIVATED",
        JobState::TimedOut => "TIMEDOUT",
        JobState::Failed => "FAILED",
        JobState::Finished => "FINISHED",
    };
    match (status.until, status.state) {
        (Some(until), _) => format!("{word} (until {until})"),
        (_, JobState::Reserved) if !status.cause.is_empty() => format!("{word} (waits for {})", status.cause),
        (_, JobState::Failed) if !status.cause.is_empty() => {
            format!("{word} ({})", shortened(&status.cause, MAX_CAUSE_LENGTH))
        }
        _ => word.to_owned(),
    }
}

pub(super) async fn run(arguments: &Arguments, cluster: &Cluster) -> anyhow::Result<()> {
    let (listing, mut discovery) = (arguments.flags.listing(cluster)?, Discovery::new(cluster));
    let job = match &arguments.job {
        Some(reference) => Some(discovery.object(reference, listing.namespace.unwrap_or_default()).await?),
        None => None,
    };
    let local_queues = match arguments.clusterqueue.as_ref().filter(|name| !name.is_empty()) {
        Some(_) => cluster.all(Kind::LocalQueue, listing.namespace.unwrap_or_default()).items().await?,
        None => Vec::new(),
    };
    let key_of =
        |it: &serde_json::Value| Key::new(text(&it["metadata"]["namespace"]), text(&it["metadata"]["name"]));
    let targets: BTreeMap<_, _> =
        local_queues.iter().map(|it| (key_of(it), text(&it["spec"]["clusterQueue"]))).collect();
    let wanted = |it: &Workload| {
        let states = &arguments.status;
        let cluster_queue = match &it.status.admission {
            Some(admission) => admission.cluster_queue.as_str(),
            None => targets.get(&local_queue(it)).copied().unwrap_or_default(),
        };
        passes(&arguments.localqueue, &it.spec.queue_name)
            && passes(&arguments.clusterqueue, cluster_queue)
            && (states.is_empty() || states.iter().any(|state| state.includes(it, listing.now)))
            && job.as_ref().is_none_or(|job| belongs_to(it, text(&job["metadata"]["uid"])))
    };
    let Some(workloads) = listing.read(Kind::Workload, wanted).await? else { return Ok(()) };
    let (queues, mut rows) =
        (Queues::read(&workloads, listing.flags.print.is_wide(), cluster).await, Vec::new());
    for it in &workloads {
        let (metadata, mut types) = (&it.metadata, BTreeSet::new());
        for owner in &metadata.owner_references {
            let served = discovery.kind(&owner.api_version, &owner.kind).await?;
            types.extend(served.map(|it| shortened(&it.singular_name, MAX_TYPE_LENGTH)));
        }
        let cluster_queue = it.status.admission.as_ref().map(|it| it.cluster_queue.to_string());
        let position = queues.positions.get(&Key::new(&metadata.namespace, &metadata.name));
        let status = job_status(it, listing.now);
        let cells = [
            Vec::from_iter(types).join(", "),
            Vec::from_iter(BTreeSet::from_iter(metadata.owner_references.iter().map(|it| it.name.as_str())))
                .join(", "),
            it.spec.queue_name.to_string(),
            cluster_queue.or_else(|| queues.targets.get(&local_queue(it)).cloned()).unwrap_or_default(),
            status_cell(&status),
            position.filter(|_| status.state == JobState::Waiting).cloned().unwrap_or_default(),
            execution_time(it, listing.now).unwrap_or_default(),
        ];
        rows.push((metadata, cells));
    }
    let headings =
        ["JOB TYPE", "JOB NAME", "LOCALQUEUE", "CLUSTERQUEUE", "STATUS", "POSITION IN QUEUE", "EXEC TIME"];
    if !listing.flags.print.is_wide() {
        return listing.show(headings, rows.into_iter());
    }
    let estimated = workloads.iter().zip(rows).map(|(it, (metadata, cells))| {
        let estimate = queues.estimates.get(&Key::new(&metadata.namespace, &metadata.name));
        let cell = |key: &str| match job_status(it, listing.now).state {
            JobState::Waiting => estimate.and_then(|it| it[key].as_str()).unwrap_or("unknown").to_owned(),
            _ => String::new(),
        };
        (metadata, widened(cells, [cell("likely"), cell("noLaterThan")]))
    });
    listing.show(widened(headings, ["LIKELY START", "NO LATER THAN"]), estimated)
}

fn widened<T: Default>(cells: [T; 7], more: [T; 2]) -> [T; 9] {
    let mut all = cells.into_iter().chain(more);
    std::array::from_fn(|_| all.next().unwrap_or_default())
}

/// What the LocalQueues of Workloads without quota know about them.
#[derive(Default)]
struct Queues {
    /// The ClusterQueue of each LocalQueue.
    targets: BTreeMap<Key, String>,
    /// The position of each Workload.
    positions: BTreeMap<Key, String>,
    estimates: BTreeMap<Key, serde_json::Value>,
}

impl Queues {
    /// The list is of use without these columns, so a failure is only a warning.
    async fn read(workloads: &[Workload], with_estimates: bool, cluster: &Cluster) -> Self {
        let waiting =
            workloads.iter().filter(|it| it.status.admission.is_none() && !it.spec.queue_name.is_empty());
        let (mut queues, mut failure) = (Self::default(), None);
        for queue in waiting.map(local_queue).collect::<BTreeSet<_>>() {
            failure = failure.or(unless_absent(queues.ask(&queue, with_estimates, cluster).await).err());
        }
        if let Some(error) = failure {
            warn(&format!("some positions are left out: {error:#}"));
        }
        queues
    }

    /// The ClusterQueue's route would need rights that an ordinary user lacks.
    async fn ask(&mut self, queue: &Key, with_estimates: bool, cluster: &Cluster) -> anyhow::Result<()> {
        let object = cluster.all(Kind::LocalQueue, queue.namespace()).child(queue.name()).get().await?;
        self.targets.insert(queue.clone(), text(&object["spec"]["clusterQueue"]).to_owned());
        let route = cluster
            .collection(&VISIBLE_QUEUES, queue.namespace())
            .child(queue.name())
            .child("pendingworkloads");
        for item in
            items(&route.with("limit", MAX_POSITIONS).with("estimates", with_estimates).get().await?["items"])
        {
            let position = item["positionInLocalQueue"].as_i64().unwrap_or_default();
            let workload = queue.sibling(text(&item["metadata"]["name"]));
            self.estimates.insert(workload.clone(), item["estimatedStart"].clone());
            self.positions.insert(workload, position.to_string());
        }
        Ok(())
    }
}

fn local_queue(workload: &Workload) -> Key {
    Key::new(&workload.metadata.namespace, &workload.spec.queue_name)
}

fn belongs_to(Workload { metadata, .. }: &Workload, uid: &str) -> bool {
    metadata.labels.get(keys::JOB_UID_LABEL).is_some_and(|it| it == uid)
        || metadata.owner_references.iter().any(|it| it.uid == uid)
}

fn shortened(name: &str, length: usize) -> String {
    match name.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.to_owned(),
    }
}

fn execution_time(workload: &Workload, now: Time) -> Option<String> {
    let conditions = &workload.status.conditions;
    Some(age::between(since(conditions, "Admitted")?, since(conditions, "Finished").unwrap_or(now)))
}
