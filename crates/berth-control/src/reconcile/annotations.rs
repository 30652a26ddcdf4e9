//! The warning for `berth/` annotations that are stored although they make no sense.

use berth_api::annotations;
use berth_api::field::summarize;

use super::Cluster;
use crate::events::Event;
use crate::source::{Source, Target};

impl Cluster<'_> {
    pub(super) fn annotation_warning(&self, target: &Target) -> Option<Event> {
        let (index, name) = (self.index, target.key.name());
        let (kind, metadata) = match target.source {
            Source::Cohort => ("Cohort", &index.cohorts.get(name)?.metadata),
            Source::ClusterQueue => ("ClusterQueue", &index.cluster_queues.get(name)?.object.metadata),
            Source::LocalQueue => ("LocalQueue", &index.local_queues.get(&target.key)?.metadata),
            _ => return None,
        };
        let faults = annotations::faults(kind, &metadata.annotations);
        (!faults.is_empty()).then(|| {
            let effect = match annotations::policy(kind, &metadata.annotations).has_faulty_budget {
                true => "No job starts until the budget is mended",
                false => "Ignored",
            };
            Event::warning("InvalidAnnotation", format!("{effect}: {}", summarize(&faults)))
        })
    }
}
