//! One watch for each source, as sources come and go.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use berth_api::resource::Resource;
use berth_control::{Change, Control, Failure, Selection, Source};
use bytes::Bytes;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::watch::{Watch, Watcher};

const DEFINITION: Resource =
    Resource::of("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
/// A kind is served a moment after its CRD says so. Later attempts only guard against a missed event.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(600);
/// How often to retry when no event would announce the fix, such as a new permission.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAX_FAILED_LISTS: u32 = 5;

/// A change, with the generation of the source that its watch was started for.
type Report = (Source, u64, Change<Bytes>);

/// The watches end when it is dropped.
pub(crate) struct Watches {
    client: Client,
    reports: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
    batch: VecDeque<Report>,
    tasks: JoinSet<()>,
    /// Each watch has the generation of the source that it was started for.
    running: BTreeMap<Source, (u64, AbortHandle)>,
    generation: Option<u64>,
    /// With this, only the Workloads and LocalQueues of that namespace are watched, and every other list is empty.
    only_namespace: Option<SmolStr>,
}

impl Watches {
    /// The watches read at most `batch` changes ahead.
    pub(crate) fn new(client: Client, batch: usize) -> Self {
        let (reports, (batch, tasks, running)) = (mpsc::channel(batch), Default::default());
        Self { client, reports, batch, tasks, running, generation: None, only_namespace: None }
    }

    pub(crate) fn within(self, only_namespace: Option<SmolStr>) -> Self {
        Self { only_namespace, ..self }
    }

    /// Returns once there are changes. Dropping the future loses none.
    pub(crate) async fn gather(&mut self) {
        let first = self.reports.1.recv().await;
        self.batch.extend(first);
        self.gather_ready();
    }

    pub(crate) fn gather_ready(&mut self) {
        let most = self.reports.1.max_capacity();
        self.batch.extend(std::iter::from_fn(|| self.reports.1.try_recv().ok()).take(most));
    }

    /// Returns the next gathered change, skipping those of a watch that `control` no longer wants.
    pub(crate) fn take(&mut self, control: &Control) -> Option<(Source, Change<Bytes>)> {
        let is_wanted =
            |(source, generation, _): &Report| control.generation_of(*source) == Some(*generation);
        std::iter::from_fn(|| self.batch.pop_front())
            .find(is_wanted)
            .map(|(source, _, change)| (source, change))
    }

    /// Starts and stops watches to match the sources. It costs nothing unless they have changed.
    pub(crate) fn update(&mut self, control: &Control) {
        if self.generation.replace(control.sources_generation()) == Some(control.sources_generation()) {
            return;
        }
        let outdated = |source: &Source, (generation, _): &mut (u64, _)| {
            control.generation_of(*source) != Some(*generation)
        };
        self.running.extract_if(.., outdated).for_each(|(_, (_, task))| task.abort());
        while self.tasks.try_join_next().is_some() {}
        for source in control.sources() {
            self.running.entry(source).or_insert_with(|| {
                let Selection { namespace, name, labels, metadata_only } = control.selection(source);
                let namespace = self.only_namespace.clone().unwrap_or(namespace);
                let watch = Watch { resource: source.resource(), namespace, name, labels, metadata_only };
                let generation = control.generation_of(source).unwrap_or_default();
                if self.only_namespace.is_some() && !matches!(source, Source::Workload | Source::LocalQueue) {
                    return (
                        generation,
                        self.tasks.spawn(list_nothing((source, generation), self.reports.0.clone())),
                    );
                }
                let task = follow((source, generation), self.client.clone(), watch, self.reports.0.clone());
                (generation, self.tasks.spawn(task))
            });
        }
    }
}

async fn list_nothing((source, generation): (Source, u64), reports: mpsc::Sender<Report>) {
    for change in [Change::ListBegan, Change::ListEnded { version: 0 }] {
        let _ = reports.send((source, generation, change)).await;
    }
}

async fn follow(
    (source, generation): (Source, u64),
    client: Client,
    watch: Watch,
    reports: mpsc::Sender<Report>,
) {
    let mut optional_kind = source.is_optional().then(|| OptionalKind::new(&client, &watch.resource));
    let mut watcher = Watcher::new(client, watch).starting_from_cache(generation == 0 && source.is_backlog());
    loop {
        let change = match &mut optional_kind {
            Some(optional_kind) => optional_kind.next(&mut watcher).await,
            None => watcher.next().await,
        };
        if reports.send((source, generation, change)).await.is_err() {
            return;
        }
    }
}

/// Tolerates a kind that cannot be listed, most often because its CRD is not installed.
struct OptionalKind {
    client: Client,
    resource: Resource,
    /// The number of failures since the last complete list.
    failures: u32,
    reported: bool,
    pause: Duration,
    definition: Option<Watcher>,
}

impl OptionalKind {
    fn new(client: &Client, resource: &Resource) -> Self {
        let (client, resource) = (client.clone(), resource.clone());
        Self { client, resource, failures: 0, reported: false, pause: FIRST_PAUSE, definition: None }
    }

    async fn next(&mut self, watcher: &mut Watcher) -> Change<Bytes> {
        loop {
            let failure = match watcher.try_next().await {
                Ok(change @ Change::ListEnded { .. }) => {
                    *self = Self::new(&self.client, &self.resource);
                    return change;
                }
                Ok(change) => return change,
                Err(failure) => failure,
            };
            let code = match failure {
                Failure::Refused { code: code @ (403 | 404), .. } => Some(code),
                _ => None,
            };
            self.failures = self.failures.saturating_add(watcher.is_listing().into());
            if watcher.is_listing() && !self.reported && (code.is_some() || self.failures > MAX_FAILED_LISTS)
            {
                self.reported = true;
                // The pages read so far are forgotten with the rest.
                watcher.relist();
                match code {
                    Some(404) => {
                        tracing::debug!(kind = %self.resource.kind, "a kind is not installed; waiting for it")
                    }
                    _ => {
                        tracing::warn!(kind = %self.resource.kind, error = %failure, "cannot list a kind; going on without it")
                    }
                }
                return Change::Unavailable;
            }
            match code {
                Some(404) if self.reported => self.await_definition().await,
                Some(404) => {}
                Some(_) => sleep(POLL_INTERVAL).await,
                None => watcher.recover(&failure).await,
            }
            if code.is_some() {
                watcher.relist();
            }
        }
    }

    async fn await_definition(&mut self) {
        // Without its plural, the CRD has no name to watch for.
        let Some(plural) = &self.resource.plural else { return sleep(POLL_INTERVAL).await };
        let definition = self.definition.get_or_insert_with(|| {
            let name = format!("{plural}.{}", self.resource.group());
            self.pause = MAX_PAUSE;
            Watcher::new(
                self.client.clone(),
                Watch { name: name.into(), metadata_only: true, ..Watch::all(DEFINITION) },
            )
        });
        let stored = async { while !matches!(definition.next().await, Change::Stored(_)) {} };
        self.pause = match timeout(self.pause, stored).await {
            Ok(()) => FIRST_PAUSE,
            Err(_) => (self.pause * 2).min(MAX_PAUSE),
        };
    }
}
