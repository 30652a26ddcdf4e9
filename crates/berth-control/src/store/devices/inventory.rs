//! The devices that drivers publish, and which of them a list of selectors chooses.

use std::cell::RefCell;
use std::collections::BTreeMap;

use berth_api::{Map, SmolStr};
use berth_jobs::{DeviceFacts, Selector};

use super::objects::{Device, SliceSpec};
use crate::base::{put, shortened};

/// The loops and patterns of one search may handle so many values.
const BUDGET: usize = 5_000_000;
const SEARCHES_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Inventory {
    slices: Map<SliceSpec>,
    /// It is keyed by their expressions. A slice is searched again only when it changes.
    searches: RefCell<BTreeMap<Vec<SmolStr>, Result<Search, String>>>,
}

struct Search {
    selectors: Vec<Selector>,
    by_slice: Map<Finding>,
}

#[derive(Default)]
struct Finding {
    /// These are places in the slice.
    chosen: Vec<usize>,
    error: Option<String>,
}

#[derive(Default)]
pub(super) struct Selection<'a> {
    /// Holds each device with its slice.
    pub(super) devices: Vec<(&'a SmolStr, &'a Device)>,
    /// A device on which a selector fails is not chosen. This tells of the first.
    pub(super) error: Option<String>,
}

impl Inventory {
    /// Returns whether anything has changed.
    pub(super) fn set(&mut self, name: &SmolStr, slice: Option<SliceSpec>) -> bool {
        if self.slices.get(name) == slice.as_ref() {
            return false;
        }
        put(&mut self.slices, name.clone(), slice);
        self.searches.get_mut().values_mut().flatten().for_each(|search| drop(search.by_slice.remove(name)));
        true
    }

    pub(super) fn slice(&self, name: &str) -> Option<&SliceSpec> {
        self.slices.get(name)
    }

    /// Returns the slices of each pool's newest generation. With a driver, it returns only that driver's complete
    /// pools.
    fn current(&self, driver: Option<&str>) -> impl Iterator<Item = (&SmolStr, &SliceSpec)> {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for (name, slice) in self.slices.iter().filter(|(_, it)| driver.is_none_or(|own| own == it.driver)) {
            pools.entry((&slice.driver, &slice.pool.name)).or_default().push((name, slice));
        }
        let takes_any = driver.is_none();
        pools.into_values().flat_map(move |mut slices| {
            let newest = slices.iter().map(|(_, slice)| slice.pool.generation).max();
            slices.retain(|(_, slice)| Some(slice.pool.generation) == newest);
            let count = slices.len();
            slices.into_iter().filter(move |(_, slice)| takes_any || slice.pool.resource_slice_count == count)
        })
    }

    /// Returns the devices that satisfy every expression.
    pub(super) fn select(
        &self,
        expressions: Vec<SmolStr>,
        driver: Option<&str>,
    ) -> Result<Selection<'_>, String> {
        let mut searches = self.searches.borrow_mut();
        if searches.len() > SEARCHES_KEPT {
            searches.clear();
        }
        let entry = searches.entry(expressions).or_insert_with_key(|expressions| Search::new(expressions));
        let Search { selectors, by_slice } = entry.as_mut().map_err(|cause| cause.clone())?;
        let (mut selection, mut cost) = (Selection::default(), 0);
        for (name, slice) in self.current(driver) {
            let finding =
                by_slice.entry(name.clone()).or_insert_with(|| find(selectors, name, slice, &mut cost));
            if cost > BUDGET {
                let cause = "its selectors are too costly to try on every device".to_owned();
                *entry = Err(cause.clone());
                return Err(cause);
            }
            selection
                .devices
                .extend(finding.chosen.iter().filter_map(|it| Some((name, slice.devices.get(*it)?))));
            selection.error = selection.error.or_else(|| finding.error.clone());
        }
        Ok(selection)
    }
}

impl Search {
    fn new(expressions: &[SmolStr]) -> Result<Self, String> {
        let compiled = |text: &SmolStr| {
            let start = shortened(text, 80);
            Selector::new(text).map_err(|cause| format!("the selector {start:?} {cause}"))
        };
        Ok(Self {
            selectors: expressions.iter().map(compiled).collect::<Result<_, _>>()?,
            by_slice: Map::new(),
        })
    }
}

fn find(selectors: &[Selector], name: &str, slice: &SliceSpec, cost: &mut usize) -> Finding {
    let mut finding = Finding::default();
    for (place, device) in slice.devices.iter().enumerate() {
        let capacity = device.capacity.iter().map(|(name, capacity)| (name, capacity.value));
        let facts = DeviceFacts::new(
            &slice.driver,
            device.allow_multiple_allocations,
            device.attributes.iter(),
            capacity,
        );
        let mut verdicts =
            selectors.iter().map(|it| if *cost > BUDGET { Ok(false) } else { it.selects(&facts, cost) });
        match verdicts.find(|verdict| *verdict != Ok(true)) {
            None => finding.chosen.push(place),
            Some(Err(cause)) if finding.error.is_none() => {
                finding.error =
                    Some(format!("on device {} of ResourceSlice {name} a selector {cause}", device.name))
            }
            Some(_) => {}
        }
    }
    finding
}
