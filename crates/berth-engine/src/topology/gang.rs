//! Resolves topology requests against a flavor's levels.

use std::sync::Arc;

use super::capacity::{Layer, Pod, Shape};
use super::{Fault, Peer, PlacementFailure, Spreading, Stay, Topology, TopologyConstraint, TopologyRequest};
use crate::names::{FlavorId, Names};
use crate::{Cause, Flavor, Name, PodSet, Settings};

/// Which domains of its level a gang may take.
#[derive(Clone, Copy, Debug)]
pub(super) enum DomainScope {
    One,
    Given(usize),
    /// The gang takes one domain, else one of a wider level, else several.
    Nearest,
    Any,
}

/// Pods that are placed together: a pod set, and the leader of its group.
#[derive(Clone, Debug)]
pub(crate) struct Gang {
    pub flavor: FlavorId,
    /// `workers` and `leader` are indexes of pod sets.
    pub workers: usize,
    pub leader: Option<usize>,
    pub(super) pods: u32,
    pub(super) shape: Arc<Shape>,
    pub(super) level: usize,
    pub(super) scope: DomainScope,
    pub(super) smallest_first: bool,
    pub(super) balances: bool,
    pub(super) peer: Option<Arc<Peer>>,
    pub(super) spreading: Option<Arc<Spreading>>,
}

impl TopologyRequest {
    pub(crate) fn is_stated(&self) -> bool {
        self.constraint != TopologyConstraint::Unstated || !self.slices.is_empty()
    }

    /// Returns the level at which the search begins, and the layers of slices.
    fn read(&self, topology: &Topology) -> Result<(usize, Vec<Layer>), PlacementFailure> {
        let lowest = topology.levels.len().checked_sub(1).ok_or(PlacementFailure::NoTopology)?;
        let find = |name: &Name| {
            topology
                .levels
                .iter()
                .position(|own| own == name)
                .ok_or_else(|| PlacementFailure::MissingLevel(name.clone()))
        };
        let level = match &self.constraint {
            TopologyConstraint::Required(name) | TopologyConstraint::Preferred(name) => find(name)?,
            _ if self.slices.is_empty() => lowest,
            _ => 0,
        };
        self.spreading.as_ref().map(|it| it.resolve(topology, level)).transpose()?;
        let mut layers = Vec::<Layer>::new();
        for (name, size) in &self.slices {
            let layer = Layer { level: find(name)?, size: u32::try_from(*size).unwrap_or(0) };
            let fault = match layers.last() {
                _ if layer.size == 0 => "a slice needs a size above 0",
                None if layer.level < level => "the level of its slices is above its own",
                Some(outer) if layer.level <= outer.level => {
                    "each layer of slices must be below the one before"
                }
                Some(outer) if outer.size % layer.size != 0 => "each slice size must divide the one before",
                _ => {
                    layers.push(layer);
                    continue;
                }
            };
            return Err(PlacementFailure::Invalid(fault));
        }
        if layers.is_empty() {
            layers.push(Layer { level: lowest, size: 1 });
        }
        Ok((level, layers))
    }
}

/// Returns why the pod set can never use the flavor. `always_places` says that every flavor of the queue has a
/// topology.
pub(crate) fn mismatch(
    pod_set: &PodSet,
    flavor: &Flavor,
    always_places: bool,
    covers: impl Fn(&Name) -> bool,
) -> Option<PlacementFailure> {
    match (pod_set.topology.as_ref().filter(|request| always_places || request.is_stated()), &flavor.topology)
    {
        (None, None) => None,
        (None, Some(_)) => Some(PlacementFailure::OnlyTopology),
        // A flavor without a topology may still give quota for a resource that no node has.
        (Some(request), None) => {
            request.per_pod.iter().any(|(name, _)| covers(name)).then_some(PlacementFailure::NoTopology)
        }
        (Some(request), Some(topology)) => request
            .read(topology)
            .err()
            .filter(|failure| matches!(failure, PlacementFailure::MissingLevel(_))),
    }
}

/// `members` has the index, flavor and count of each pod set to place. `stay` should be rounded.
pub(crate) fn gangs(
    pod_sets: &[PodSet],
    members: &[(usize, FlavorId, i32)],
    stay: Stay,
    names: &Names,
    settings: &Settings,
) -> Result<Vec<Gang>, Fault> {
    let mut gangs = Vec::new();
    for &(index, flavor, _) in members {
        let group = &pod_sets[index].group;
        let is_mate = |other: usize| other == index || (group.is_some() && pod_sets[other].group == *group);
        let mates: Vec<_> = members.iter().filter(|it| it.1 == flavor && is_mate(it.0)).collect();
        if mates[0].0 != index {
            continue;
        }
        let gang = match mates[..] {
            [workers] => Gang::new(pod_sets, *workers, None, stay, names, settings),
            [workers, &(leader, _, 1)] | [&(leader, _, 1), workers] => {
                Gang::new(pod_sets, *workers, Some(leader), stay, names, settings)
            }
            _ => Err(PlacementFailure::Invalid("a group must be two pod sets, one of them of a single pod")),
        };
        let refuse = |failure| (index, Cause::Topology { flavor: names.flavor_name(flavor), failure }.into());
        gangs.push(gang.map_err(refuse)?);
    }
    gangs.sort_by_key(|gang| names.flavor_name(gang.flavor));
    Ok(gangs)
}

impl Gang {
    pub(crate) fn new(
        pod_sets: &[PodSet],
        (workers, flavor, count): (usize, FlavorId, i32),
        leader: Option<usize>,
        stay: Stay,
        names: &Names,
        settings: &Settings,
    ) -> Result<Self, PlacementFailure> {
        let request =
            |index: usize| pod_sets[index].topology.as_deref().ok_or(PlacementFailure::OnlyTopology);
        let pod = |index: usize| {
            Ok(Pod {
                requests: request(index)?.per_pod.clone(),
                placement: pod_sets[index].placement.clone(),
                needs_lasting_tolerations: settings.needs_lasting_tolerations,
                stay,
            })
        };
        let topology = names.topology(flavor).ok_or(PlacementFailure::NoTopology)?;
        let (level, layers) = request(workers)?.read(topology)?;
        let scope = match request(workers)?.constraint {
            TopologyConstraint::Required(_) => DomainScope::One,
            TopologyConstraint::Preferred(_) => DomainScope::Nearest,
            TopologyConstraint::Unconstrained | TopologyConstraint::Unstated => DomainScope::Any,
        };
        Ok(Self {
            flavor,
            workers,
            leader,
            pods: count.max(0).unsigned_abs(),
            shape: Arc::new(Shape {
                worker: pod(workers)?,
                leader: leader.map(pod).transpose()?,
                preferences: request(workers)?.preferences.clone(),
                layers,
            }),
            level,
            scope,
            smallest_first: matches!(scope, DomainScope::Any) && settings.unconstrained_fills_gaps,
            balances: settings.balanced_placement,
            peer: request(workers)?.peer.clone(),
            spreading: request(workers)?.spreading.clone(),
        })
    }

    /// Returns what all its workers request of the resource.
    pub(crate) fn total(&self, resource: &Name) -> crate::Amount {
        super::node_usage::amount_of(&self.shape.worker.requests, resource).saturating_mul(self.pods.into())
    }

    /// Returns the pod sets in the order of the gang's assignments.
    pub(crate) fn pod_sets(&self) -> impl Iterator<Item = usize> + use<> {
        [self.workers].into_iter().chain(self.leader)
    }
}
