//! Tells a job that was edited from one that another manager or version only read differently.
//!
//! A Workload records the digest of its job as this version reads it. While the job still has that digest, it has not
//! been edited, whatever the Workload's own pod sets say.

use std::fmt::Write;

use berth_api::SmolStr;

use crate::fingerprint::{Fingerprint, hash};
use crate::job::Job;

/// Each version notes its own digests, and disregards those of others. Raise the last number when a kind comes to be
/// read differently within one version.
const READER_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+1");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobDigest([u8; 8]);

impl JobDigest {
    /// An elastic job may change its counts, so those are left out.
    pub(crate) fn new<'a>(
        pod_sets: impl Iterator<Item = (&'a SmolStr, Fingerprint)>,
        is_elastic: bool,
    ) -> Self {
        let part = |(name, pod_set): (&SmolStr, Fingerprint)| match is_elastic {
            true => format!("{name}{}", sizes(Fingerprint { count: 0, ..pod_set })),
            false => sizes(pod_set),
        };
        Self(hash(&pod_sets.map(part).collect::<String>()))
    }

    /// Returns the value of the annotation, for a Workload with these pod sets.
    pub fn note(self, stored: impl Iterator<Item = Fingerprint>) -> SmolStr {
        format!("{}-{}", basis(stored), hex(self.0)).into()
    }

    /// Returns `None` if another version wrote the annotation, or another manager has changed the pod sets since.
    pub fn noted(note: &str, stored: impl Iterator<Item = Fingerprint>) -> Option<Self> {
        let digest = note.strip_prefix(&basis(stored))?.strip_prefix('-')?;
        Some(Self(u64::from_str_radix(digest, 16).ok()?.to_be_bytes()))
    }
}

impl Job {
    /// Returns `None` for a job that cannot be read, and for a kind that all managers read alike.
    pub fn digest(&self) -> Option<JobDigest> {
        let pod_sets = self.pod_set_names().zip(self.pod_sets.iter().copied());
        (self.fault.is_none() && !self.kind.quirks.read_verbatim)
            .then(|| JobDigest::new(pod_sets, self.is_elastic()))
    }
}

fn basis(stored: impl Iterator<Item = Fingerprint>) -> String {
    hex(hash::<4>(&stored.map(sizes).fold(READER_VERSION.to_owned(), |text, part| text + &part)))
}

/// Returns the parts of a pod set that a start does not change.
fn sizes(pod_set: Fingerprint) -> String {
    format!(",{}:{}", pod_set.count, hex(pod_set.containers))
}

fn hex<const BYTES: usize>(bytes: [u8; BYTES]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_note_holds_only_for_the_pod_sets_that_it_was_made_for() {
        let pods = |count| std::iter::once(Fingerprint::new(count, None, &Value::Null));
        let digest = JobDigest::new([&SmolStr::new("main")].into_iter().zip(pods(3)), false);
        let note = digest.note(pods(2));
        assert_eq!(JobDigest::noted(&note, pods(2)), Some(digest));
        assert_eq!([JobDigest::noted(&note, pods(3)), JobDigest::noted("other", pods(2))], [None, None]);
    }
}
