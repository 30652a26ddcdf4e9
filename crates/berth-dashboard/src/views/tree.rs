//! The cohort tree as `berth top` has it, with what each member lends.

use berth_api::v1beta2::{Cohort, ResourceQuota};
use berth_api::{Kind, Map, Quantity, SmolStr};
use berth_control::mirror::Mirror;
use berth_insight::Member;
use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TreeRow {
    pub(super) kind: Kind,
    pub(super) name: SmolStr,
    pub(super) parent: Option<SmolStr>,
    pub(super) depth: usize,
    pub(super) inactive: Option<SmolStr>,
    pub(super) share: Option<i64>,
    pub(super) running: i64,
    pub(super) reserved: i64,
    pub(super) waiting: i64,
    pub(super) quotas: Vec<Cell>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Cell {
    pub(super) flavor: SmolStr,
    pub(super) resource: SmolStr,
    pub(super) nominal: f64,
    pub(super) used: f64,
    pub(super) borrowed: f64,
    pub(super) lent: f64,
    /// Its own quota with what its members offer, and what is taken of that.
    #[serde(skip)]
    supply: f64,
    #[serde(skip)]
    demand: f64,
    /// What it leaves idle, within its lending limit.
    #[serde(skip)]
    offer: f64,
}

impl TreeRow {
    fn new(member: Member) -> Self {
        let Member {
            kind,
            name,
            parent,
            depth,
            inactive,
            weighted_share: share,
            running,
            reserved,
            waiting,
            ..
        } = member;
        let cell = |it: &berth_insight::Quota| Cell {
            flavor: it.flavor.clone(),
            resource: it.resource.clone(),
            nominal: it.nominal.to_f64(),
            used: it.used.to_f64(),
            ..Cell::default()
        };
        let quotas = member.quotas.iter().map(cell).collect();
        Self { kind, name, parent, depth, inactive, share, running, reserved, waiting, quotas }
    }

    fn cell(&mut self, like: &Cell) -> Option<&mut Cell> {
        let found = self
            .quotas
            .binary_search_by(|it| (&it.flavor, &it.resource).cmp(&(&like.flavor, &like.resource)));
        self.quotas.get_mut(found.ok()?)
    }

    /// The part of its scarcest quota that is used.
    pub(super) fn fullness(&self) -> f64 {
        self.quotas.iter().filter(|it| it.nominal > 0.0).map(|it| it.used / it.nominal).fold(0.0, f64::max)
    }
}

/// Each cohort comes before its members. Without `with_cohorts`, only what the ClusterQueues tell is used.
pub(super) fn tree_rows(mirror: &Mirror, with_cohorts: bool) -> Vec<TreeRow> {
    let none = Map::<Cohort>::new();
    let cohorts = if with_cohorts { mirror.cohorts() } else { &none };
    let members = berth_insight::tree(cohorts, mirror.cluster_queues());
    let mut tree_rows: Vec<_> = members.into_iter().map(TreeRow::new).collect();
    count_waiting(&mut tree_rows, mirror);
    attribute_loans(&mut tree_rows, |kind, name, cell| {
        let groups = match kind {
            Kind::Cohort => &cohorts.get(name)?.spec.resource_groups,
            _ => &mirror.cluster_queue(name)?.spec.resource_groups,
        };
        let offered = groups.iter().flat_map(|group| &group.flavors).filter(|it| it.name == cell.flavor);
        offered.flat_map(|it| &it.resources).find(|it| it.name == cell.resource).cloned()
    });
    tree_rows
}

/// Returns the place of each row's parent.
fn parents_of(tree_rows: &[TreeRow]) -> Vec<Option<usize>> {
    let (mut parents, mut path) = (Vec::new(), Vec::new());
    for (place, tree_row) in tree_rows.iter().enumerate() {
        path.truncate(tree_row.depth);
        parents.push(path.last().copied());
        path.push(place);
    }
    parents
}

/// A ClusterQueue's status leaves out the jobs of its stopped LocalQueues.
fn count_waiting(tree_rows: &mut [TreeRow], mirror: &Mirror) {
    for tree_row in tree_rows.iter_mut() {
        tree_row.waiting =
            if tree_row.kind == Kind::Cohort { 0 } else { mirror.waiting_for(&tree_row.name).into() };
    }
    for (place, parent) in parents_of(tree_rows).into_iter().enumerate().rev() {
        if let Some(parent) = parent {
            tree_rows[parent].waiting += tree_rows[place].waiting;
        }
    }
}

/// A loan has no one lender, so each is taken to give in proportion to what it offers.
fn attribute_loans(tree_rows: &mut [TreeRow], declared: impl Fn(Kind, &str, &Cell) -> Option<ResourceQuota>) {
    let parents = parents_of(tree_rows);
    for (place, parent) in parents.iter().enumerate().rev() {
        let (above, [tree_row, ..]) = tree_rows.split_at_mut(place) else { continue };
        for cell in &mut tree_row.quotas {
            let own = declared(tree_row.kind, &tree_row.name, cell).unwrap_or_default();
            cell.supply += own.nominal_quota.to_f64();
            cell.demand += if tree_row.kind == Kind::Cohort { 0.0 } else { cell.used };
            let limit = own.lending_limit.map_or(f64::INFINITY, Quantity::to_f64);
            cell.offer = (cell.supply - cell.demand).min(limit).max(0.0);
            if let Some(pool) = parent.and_then(|parent| above[parent].cell(cell)) {
                pool.supply += cell.offer;
                // For a cohort this counts what its members' lending limits make it borrow, too.
                cell.borrowed = (cell.demand - cell.supply).max(0.0);
                pool.demand += cell.borrowed;
            }
        }
    }
    for (place, parent) in parents.iter().enumerate() {
        let ((above, [tree_row, ..]), Some(parent)) = (tree_rows.split_at_mut(place), *parent) else {
            continue;
        };
        for cell in &mut tree_row.quotas {
            if let Some(pool) = above[parent].cell(cell).filter(|pool| pool.supply > 0.0) {
                cell.lent = cell.offer * ((pool.demand + pool.lent) / pool.supply).min(1.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member is its depth, and for a queue its nominal quota, its usage and its lending limit.
    fn lent(members: &[(usize, Option<[i32; 3]>)]) -> Vec<f64> {
        let tree_row = |(place, &(depth, queue)): (usize, &(usize, Option<[i32; 3]>))| {
            let (parent, inactive, share, running, reserved, waiting) = Default::default();
            let kind = if queue.is_some() { Kind::ClusterQueue } else { Kind::Cohort };
            let quotas = vec![Cell { used: queue.map_or(0, |it| it[1]).into(), ..Cell::default() }];
            TreeRow {
                kind,
                name: place.to_string().into(),
                parent,
                depth,
                inactive,
                share,
                running,
                reserved,
                waiting,
                quotas,
            }
        };
        let mut tree_rows: Vec<_> = members.iter().enumerate().map(tree_row).collect();
        attribute_loans(&mut tree_rows, |_, name, _| {
            let [nominal_quota, _, limit] =
                members[name.parse::<usize>().ok()?].1?.map(|it| Quantity::from_units(it.into()));
            Some(ResourceQuota { nominal_quota, lending_limit: Some(limit), ..ResourceQuota::default() })
        });
        tree_rows.iter().map(|it| it.quotas[0].lent).collect()
    }

    #[test]
    fn lenders_give_in_proportion_to_what_they_may_lend() {
        let members = [(0, None), (1, Some([4, 8, 99])), (1, Some([8, 2, 99])), (1, Some([8, 0, 2]))];
        assert_eq!(lent(&members), [0.0, 0.0, 3.0, 1.0]);
    }

    #[test]
    fn a_sibling_lends_before_a_cousin() {
        let members = [
            (0, None),
            (1, None),
            (2, Some([2, 8, 99])),
            (2, Some([4, 0, 99])),
            (1, None),
            (2, Some([8, 0, 99])),
        ];
        assert_eq!(lent(&members), [0.0, 0.0, 0.0, 4.0, 2.0, 2.0]);
    }
}
