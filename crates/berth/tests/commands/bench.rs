//! The benchmark, at a small size.

use berth_bench::Compare;
use clap::Parser;

use crate::shell::BERTH;

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_benchmark_runs_pods_within_the_quota() {
    let (compare, mut out) =
        (Compare::parse_from(["compare", BERTH, "--load=churn", "--percent=2"]), Vec::new());
    compare.run(&mut out).await.unwrap();
    let table = String::from_utf8(out).unwrap();
    let figure = |label| table.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
    assert_eq!(figure("Starts per job"), Some("1.00"), "{table}");
    assert_eq!(figure("Most GPUs over the quota"), Some("0.00"), "{table}");
}
