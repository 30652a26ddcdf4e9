//! The LimitRanges of a namespace, merged.

use berth_api::field::{FieldError, Path};
use berth_api::{ResourceList, SmolStr};
use serde::Deserialize;

use super::pod::{PodShape, combine, excess, fill, or_default};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct LimitRange {
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    limits: Vec<Range>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Range {
    #[serde(rename = "type")]
    applies_to: SmolStr,
    min: ResourceList,
    max: ResourceList,
    pub(super) default: ResourceList,
    pub(super) default_request: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub(super) container: Range,
    pod: Range,
}

impl Limits {
    /// The first default wins, and the tightest bound.
    pub(crate) fn merged<'a>(ranges: impl Iterator<Item = &'a LimitRange>) -> Self {
        let mut limits = Self::default();
        for range in ranges.flat_map(|object| &object.spec.limits) {
            let mut range = range.clone();
            let merged = match range.applies_to.as_str() {
                "Container" => {
                    // These are the API server's own defaults, which a file may lack.
                    fill(&mut range.default, &range.max);
                    fill(&mut range.default_request, &range.default);
                    fill(&mut range.default_request, &range.min);
                    &mut limits.container
                }
                "Pod" => &mut limits.pod,
                _ => continue,
            };
            fill(&mut merged.default, &range.default);
            fill(&mut merged.default_request, &range.default_request);
            combine(&mut merged.max, &range.max, Ord::min);
            combine(&mut merged.min, &range.min, Ord::max);
        }
        limits
    }

    pub(super) fn breaches(
        &self,
        pod: &PodShape,
        total: &ResourceList,
        path: &impl Fn() -> Path,
    ) -> Vec<FieldError> {
        let mut errors = Vec::new();
        if !self.container.max.is_empty() || !self.container.min.is_empty() {
            for (resources, path) in pod.each_container(path) {
                let (mut least, mut most) = (resources.requests.clone(), resources.requests.clone());
                combine(&mut least, &resources.limits, Ord::min);
                combine(&mut most, &resources.limits, Ord::max);
                errors.extend(self.container.breaches(&least, &most, &path));
            }
        }
        errors.extend(self.pod.breaches(total, total, path));
        errors
    }
}

impl Range {
    fn breaches(
        &self,
        least: &ResourceList,
        most: &ResourceList,
        path: &impl Fn() -> Path,
    ) -> impl Iterator<Item = FieldError> {
        let above = excess(most, &self.max, path, "requests must not be above the limitRange max");
        let below = excess(&self.min, least, path, "requests must not be below the limitRange min");
        above.into_iter().chain(below)
    }
}
