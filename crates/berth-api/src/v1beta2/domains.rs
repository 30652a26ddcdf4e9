//! The compact encoding of a topology assignment, to and from a plain list of domains.

use std::collections::BTreeMap;

use super::{
    TopologyAssignment, TopologyAssignmentSlice, TopologyAssignmentSliceLevelIndividualValues as Individual,
    TopologyAssignmentSliceLevelValues as LevelValues, TopologyAssignmentSlicePodCounts as PodCounts,
};
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::record::record;
use crate::schema::Rule::{MaxItems, MinItems, Minimum};
use crate::{SmolStr, keys};

const MAX_SLICES: usize = 1_000;
const MAX_DOMAINS_PER_SLICE: usize = 100_000;
const MAX_HOSTNAME_BYTES: usize = 253;
/// A few bytes can claim billions of domains. This allows about 200,000 hosts.
const MAX_DECODED_BYTES: usize = 64 << 20;
const BYTES_PER_DOMAIN: usize = 256;

record! {
    /// The pods that go to one topology domain.
    pub struct TopologyDomainAssignment {
        /// The domain's label value at each level.
        values: Vec<SmolStr> => [MinItems(1), MaxItems(16)],
        /// How many pods.
        count: i32 => [Minimum(1)],
    }
}

type Domain = TopologyDomainAssignment;

impl TopologyAssignment {
    /// Encodes domains, keeping their order. Each must have a value for every level.
    pub fn encode(levels: Vec<SmolStr>, domains: &[Domain], gates: &Gates) -> Result<Self, FieldError> {
        if let Some(index) = domains.iter().position(|domain| domain.values.len() != levels.len()) {
            let path = Path::root("domains").index(index).child("values");
            return Err(FieldError::invalid(
                path,
                &domains[index].values,
                "must have one value for each level",
            ));
        }
        let mut slices: Vec<_> = domains.chunks(MAX_DOMAINS_PER_SLICE).map(encode_slice).collect();
        if gates.enabled(Gate::TASAssignmentsEncodingByHostnamePrefix)
            && levels.last().is_some_and(|level| level == keys::HOSTNAME_LABEL)
            && let Some(runs) = hostname_runs(domains)
        {
            let by_prefix: Vec<_> = runs.into_iter().map(encode_slice).collect();
            if slices.len() > 1 || json_length(&by_prefix) <= json_length(&slices) {
                slices = by_prefix;
            }
        }
        Ok(Self { levels, slices })
    }

    /// The domains, in rank order. Refuses an assignment that is inconsistent or absurdly large.
    pub fn decode(&self) -> Result<Vec<Domain>, FieldError> {
        let mut allowance = MAX_DECODED_BYTES;
        let mut domains = Vec::new();
        for (index, slice) in self.slices.iter().enumerate() {
            let fault = |cause| FieldError::malformed(Path::root("slices").index(index), cause);
            let count = slice.checked_count(self.levels.len()).map_err(fault)?;
            allowance = allowance
                .checked_sub(count.saturating_mul(slice.bytes_per_domain()))
                .ok_or_else(|| fault("domainCount brings the assignment past the limit of 64 MiB"))?;
            domains.extend((0..count).map(|position| slice.domain(position)));
        }
        Ok(domains)
    }
}

impl TopologyAssignmentSlice {
    fn checked_count(&self, levels: usize) -> Result<usize, &'static str> {
        let count = usize::try_from(self.domain_count).map_err(|_| "domainCount must not be negative")?;
        let covers = |values: &LevelValues| {
            values.universal.is_some() || values.individual.as_ref().is_some_and(|it| it.roots.len() == count)
        };
        if self.values_per_level.len() != levels {
            Err("valuesPerLevel must have one entry for each level")
        } else if !self.values_per_level.iter().all(covers) {
            Err("valuesPerLevel must give a value for each domain")
        } else if self.pod_counts.universal.is_none() && self.pod_counts.individual.len() != count {
            Err("podCounts must give a count for each domain")
        } else {
            Ok(count)
        }
    }

    /// The size of what is stored once here and repeated in each decoded domain.
    fn bytes_per_domain(&self) -> usize {
        let repeated = |values: &LevelValues| {
            let affixes = values.individual.iter().flat_map(|it| it.prefix.iter().chain(&it.suffix));
            size_of::<SmolStr>() + affixes.chain(&values.universal).map(SmolStr::len).sum::<usize>()
        };
        BYTES_PER_DOMAIN + self.values_per_level.iter().map(repeated).sum::<usize>()
    }

    /// `position` is below [`Self::checked_count`].
    fn domain(&self, position: usize) -> Domain {
        let value = |values: &LevelValues| match (&values.universal, &values.individual) {
            (None, Some(Individual { prefix, suffix, roots })) => {
                prefix.iter().chain([&roots[position]]).chain(suffix).map(SmolStr::as_str).collect()
            }
            (universal, _) => universal.clone().unwrap_or_default(),
        };
        Domain {
            values: self.values_per_level.iter().map(value).collect(),
            count: self.pod_counts.universal.unwrap_or_else(|| self.pod_counts.individual[position]),
        }
    }
}

fn json_length(slices: &[TopologyAssignmentSlice]) -> usize {
    serde_json::to_vec(slices).map_or(usize::MAX, |json| json.len())
}

/// `domains` is a chunk, so it is neither empty nor too long.
fn encode_slice(domains: &[Domain]) -> TopologyAssignmentSlice {
    let first = &domains[0];
    let pod_counts = if domains.iter().all(|domain| domain.count == first.count) {
        PodCounts { universal: Some(first.count), individual: Vec::new() }
    } else {
        PodCounts { universal: None, individual: domains.iter().map(|domain| domain.count).collect() }
    };
    let at_level =
        |level: usize| domains.iter().map(|domain| domain.values[level].as_str()).collect::<Vec<_>>();
    TopologyAssignmentSlice {
        domain_count: i32::try_from(domains.len()).unwrap_or(i32::MAX),
        values_per_level: (0..first.values.len()).map(|level| encode_values(&at_level(level))).collect(),
        pod_counts,
    }
}

fn encode_values(values: &[&str]) -> LevelValues {
    let first = values[0];
    if values.iter().all(|value| *value == first) {
        return LevelValues { universal: Some(first.into()), individual: None };
    }
    // The suffix is taken first, so it keeps whatever both could claim.
    let suffix =
        values.iter().map(|it| common_bytes(first.chars().rev(), it.chars().rev())).min().unwrap_or(0);
    let stems: Vec<_> = values.iter().map(|value| &value[..value.len() - suffix]).collect();
    let prefix = stems.iter().map(|stem| common_bytes(stems[0].chars(), stem.chars())).min().unwrap_or(0);
    let affix = |text: &str| (!text.is_empty()).then(|| text.into());
    let individual = Individual {
        prefix: affix(&first[..prefix]),
        suffix: affix(&first[first.len() - suffix..]),
        roots: stems.iter().map(|stem| stem[prefix..].into()).collect(),
    };
    LevelValues { universal: None, individual: Some(individual) }
}

fn common_bytes(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).map(|(same, _)| same.len_utf8()).sum()
}

/// The prefixes of a domain's hostname that end in a dash, shortest first.
fn dash_prefixes(domain: &Domain) -> impl Iterator<Item = &str> {
    let hostname = domain.values.last().map_or("", SmolStr::as_str);
    let ends = hostname.match_indices('-').map(|(dash, _)| dash + 1);
    ends.take_while(|end| *end < hostname.len().min(MAX_HOSTNAME_BYTES)).map(|end| &hostname[..end])
}

/// Cuts hosts into runs by the longest prefix that each shares with another host, which tends to
/// be its node pool. Shorter prefixes are used if that gives too many runs.
fn hostname_runs(domains: &[Domain]) -> Option<Vec<&[Domain]>> {
    let mut uses = BTreeMap::<&str, usize>::new();
    for prefix in domains.iter().flat_map(dash_prefixes) {
        *uses.entry(prefix).or_default() += 1;
    }
    let shared: Vec<Vec<&str>> =
        domains.iter().map(|domain| dash_prefixes(domain).take_while(|it| uses[it] > 1).collect()).collect();
    let deepest = shared.iter().map(Vec::len).max()?;
    (1..=deepest).rev().find_map(|depth| {
        let same =
            |a: &Vec<&str>, b: &Vec<&str>| a[..depth.min(a.len())].last() == b[..depth.min(b.len())].last();
        let mut rest = domains;
        let runs: Vec<_> = shared
            .chunk_by(same)
            .filter_map(|run| rest.split_off(..run.len()))
            .flat_map(|run| run.chunks(MAX_DOMAINS_PER_SLICE))
            .take(MAX_SLICES + 1)
            .collect();
        (runs.len() <= MAX_SLICES).then_some(runs)
    })
}
