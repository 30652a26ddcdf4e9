//! Balanced placement.

use super::rules::{cluster_with, submit};
use super::*;

fn balanced(nodes: &str, pod_sets: &[PodSet]) -> String {
    submit(
        &mut cluster_with(Settings { balanced_placement: true, ..Settings::default() }, nodes),
        0,
        pod_sets,
    )
}

fn preferring(level: &str, count: i32, slices: &[(&str, i32)]) -> [PodSet; 1] {
    [pods(count, TopologyConstraint::Preferred(level.into()), slices)]
}

#[test]
fn pods_that_prefer_a_level_are_shared_evenly_and_no_others_are() {
    let nodes = "b/r1/a:6 b/r2/c:6";
    assert_eq!(balanced(nodes, &preferring("rack", 7, &[])), "a:4 c:3");
    assert_eq!(balanced(nodes, &preferring("rack", 8, &[(HOST, 2)])), "a:4 c:4");
    assert_eq!(balanced(nodes, &preferring("rack", 5, &[])), "a:5");
    assert_eq!(balanced(nodes, &[pods(7, required("block"), &[])]), "a:6 c:1");
    assert_eq!(balanced(nodes, &[pods(7, TopologyConstraint::Unconstrained, &[])]), "a:6 c:1");
}

#[test]
fn the_fewest_domains_with_the_least_room_to_spare_are_taken() {
    let nodes = "b/r/a:6 b/r/c:5 b/r/d:4 b/r/e:3";
    assert_eq!(balanced(nodes, &preferring(HOST, 8, &[])), "c:4 d:4");
    assert_eq!(balanced(nodes, &preferring("rack", 7, &[])), "d:4 e:3");
}

#[test]
fn the_block_with_the_largest_least_share_wins_and_then_the_one_with_fewer_racks() {
    assert_eq!(balanced("b1/r/a:6 b1/r/c:2 b2/r1/d:4 b2/r2/e:4", &preferring("rack", 8, &[])), "d:4 e:4");
    assert_eq!(balanced("b1/r1/a:4 b1/r2/c:4 b2/r/d:5 b2/r/e:5", &preferring("rack", 8, &[])), "d:4 e:4");
}

#[test]
fn of_racks_with_equal_room_the_more_even_one_wins() {
    assert_eq!(balanced("b/r1/a:6 b/r1/c:4 b/r2/d:5 b/r2/e:5", &preferring("rack", 8, &[])), "d:4 e:4");
}

#[test]
fn the_leader_joins_the_largest_share() {
    let [workers] = preferring("rack", 8, &[]);
    assert_eq!(balanced("b/r/a:4 b/r/c:6", &with_leader(workers, 1)), "c:1 + a:4 c:4");
}

#[test]
fn what_cannot_be_balanced_is_placed_as_usual() {
    assert_eq!(balanced("b1/r/a:6 b2/r/c:6", &preferring("rack", 7, &[])), "a:6 c:1");
    assert_eq!(balanced("b/r1/a:6 b/r2/c:6", &preferring("rack", 8, &[("rack", 2)])), "a:6 c:2");
    assert_eq!(balanced("b/r/a:6", &preferring("rack", 7, &[])), "needs 7 pods; its nodes have room for 6");
}
