//! Finding new hosts for the pods of one that has failed, without moving the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gang::Scope;
use super::room::Layer;
use super::tree::Tree;
use super::{Fleet, Gang, Misfit, Spread};
use crate::names::Names;

const ADRIFT: Misfit = Misfit::Invalid("the domain of its other pods is no longer known");

impl Fleet {
    /// `spread` with other hosts in the place of `host`, so that ranks keep their order. It must be
    /// charged. `mate` is the spread of the other pod set of its group.
    pub(crate) fn mend(
        &mut self,
        mut gang: Gang,
        spread: &Spread,
        mate: Option<&Spread>,
        host: &str,
        names: &Names,
    ) -> Result<Spread, Misfit> {
        let mut rest = spread.clone();
        let Some(position) = spread.hosts().position(|own| own == host) else { return Ok(rest) };
        gang.pods = rest.domains.remove(position).1.max(0).unsigned_abs();
        let tree = self.tree(gang.flavor, names).ok_or(Misfit::NoTopology)?;
        let layers = &mut Arc::make_mut(&mut gang.shape).layers;
        if let Some(broken) = layers.iter().rposition(|layer| !gang.pods.is_multiple_of(layer.size)) {
            let layer = layers[broken];
            layers.drain(..=broken);
            if layers.is_empty() {
                layers.push(Layer { level: tree.lowest(), size: 1 });
            }
            let mut homes = pods_by_domain(tree, &rest, layer.level, host).into_iter();
            let home = homes.find(|(_, pods)| (pods + u64::from(gang.pods)) % u64::from(layer.size) == 0);
            (gang.level, gang.scope) = (layer.level, Scope::Given(home.ok_or(ADRIFT)?.0));
        } else if let Scope::One = gang.scope {
            let others = || [&rest].into_iter().chain(mate);
            if others().flat_map(Spread::hosts).any(|other| other != host) {
                let home =
                    others().find_map(|it| pods_by_domain(tree, it, gang.level, host).into_keys().next());
                gang.scope = Scope::Given(home.ok_or(ADRIFT)?);
            }
        }
        self.place_one(&gang, false, names)?.into_iter().for_each(|found| rest.absorb(found, position));
        Ok(rest)
    }
}

fn pods_by_domain(tree: &Tree, spread: &Spread, level: usize, except: &str) -> BTreeMap<usize, u64> {
    let mut pods = BTreeMap::new();
    for (values, count) in
        spread.domains.iter().filter(|(values, _)| values.last().is_some_and(|it| it != except))
    {
        if let Some(leaf) = tree.leaf_of(spread, values) {
            *pods.entry(tree.ancestor(leaf, level)).or_default() += u64::from(count.unsigned_abs());
        }
    }
    pods
}
