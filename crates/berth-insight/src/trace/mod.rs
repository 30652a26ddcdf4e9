//! A record of jobs: when each came, what it asked for and how long it ran.

mod cells;
mod conventions;
mod rows;
mod sacct;
mod swf;
mod table;
mod workloads;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use berth_api::v1beta2::PodSet;
use berth_api::{Map, ResourceList, SmolStr};
use flate2::bufread::MultiGzDecoder;

use crate::objects::InputError;

/// How much of a file's beginning tells its format.
const HEAD_BYTES: u64 = 256 << 10;

/// A file that can be read more than once, so that no job need be kept in memory.
pub struct Trace<'a> {
    pub name: &'a str,
    pub open: &'a dyn Fn() -> io::Result<Box<dyn Read + 'a>>,
}

#[derive(Clone, Default)]
pub(crate) struct Job {
    /// Its line, in a file that has one job to a line.
    pub(crate) line: Option<u64>,
    pub(crate) name: SmolStr,
    /// A LocalQueue, with or without its namespace, or empty.
    pub(crate) queue: SmolStr,
    /// If `queue` is empty, the first of these that is a LocalQueue stands for it.
    pub(crate) possible_queues: Vec<SmolStr>,
    /// These three are empty where the trace has none. The last is the level at which the pods must be together.
    pub(crate) user: SmolStr,
    pub(crate) flavor: SmolStr,
    pub(crate) topology: SmolStr,
    /// Unix time, or any other count of seconds.
    pub(crate) submit: i64,
    pub(crate) runtime: i64,
    pub(crate) limit: Option<i32>,
    pub(crate) priority: Priority,
    pub(crate) pods: Pods,
}

#[derive(Clone)]
pub(crate) enum Priority {
    Value(i32),
    Class(SmolStr),
}

#[derive(Clone)]
pub(crate) enum Pods {
    Alike { count: i32, requests: ResourceList },
    Sets(Vec<PodSet>),
}

impl Default for Priority {
    fn default() -> Self {
        Self::Value(0)
    }
}

impl Default for Pods {
    fn default() -> Self {
        Self::Sets(Vec::new())
    }
}

/// What was in a file besides its jobs.
#[derive(Default)]
pub(crate) struct TraceSummary {
    /// Jobs without a runtime or without pods.
    pub(crate) skipped: u64,
    /// The Unix time from which the file counts its seconds.
    pub(crate) epoch: i64,
    pub(crate) warnings: Vec<String>,
    /// For a snapshot, the share of each resource's hours that the cluster ran and that its jobs do not stand for.
    pub(crate) left_out: Map<f64>,
}

/// Its error is the cause alone; the reader adds the place.
pub(crate) type Sink<'a> = dyn FnMut(Job) -> Result<(), String> + 'a;

impl Trace<'_> {
    /// Hands over the jobs in the file's order. `resources` are the names that a column may have.
    pub(crate) fn read(&self, resources: &[SmolStr], each: &mut Sink) -> Result<TraceSummary, InputError> {
        self.read_as_found(resources, each).map_err(|cause| InputError::new(self.name, cause))
    }

    fn read_as_found(&self, resources: &[SmolStr], each: &mut Sink) -> Result<TraceSummary, String> {
        let open = || self.text().map_err(|error| format!("cannot read it: {error}"));
        let (head, text) = open()?;
        if head.trim().is_empty() {
            Err("it is empty".to_owned())
        } else if head.starts_with("PK\u{3}\u{4}") {
            Err("it is a zip file or a workbook; save the table as CSV".to_owned())
        } else if workloads::is_manifest(&head) {
            workloads::read(text, each)
        } else if swf::is_swf(&head) {
            swf::read(&head, text, each)
        } else if sacct::is_sacct(&head) {
            sacct::read(&head, text, resources, each)
        } else {
            let conventions = table::survey(&head, text)?;
            table::read(&head, open()?.1, conventions, resources, each)
        }
    }

    /// Returns the beginning of the text, and a reader for all of it.
    fn text(&self) -> io::Result<(String, impl Read)> {
        let mut file = BufReader::new((self.open)()?);
        let plain: Box<dyn Read> = match file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
            true => Box::new(MultiGzDecoder::new(file)),
            false => Box::new(file),
        };
        let mut text = berth_api::documents::text_reader(plain);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok((String::from_utf8_lossy(&head).into_owned(), Cursor::new(head).chain(text)))
    }
}

/// The lines that are not blank, trimmed.
fn lines(head: &str) -> impl Iterator<Item = &str> {
    head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}
