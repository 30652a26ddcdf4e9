//! Watches, history and forks, in paused time.

use std::sync::mpsc;
use std::time::Duration;

use berth_sandbox::Settings;
use berth_testbed::Api;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{assert_refused, config_map, sandbox, widget, with_widgets};

async fn create_maps(api: &Api, count: usize) {
    for _ in 0..count {
        api.create(&config_map("", json!({"generateName": "map-"}))).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn history_runs_out() {
    let sandbox = sandbox(|settings| settings.watch_history = 3);
    let (api, maps) = (Api::in_process(&sandbox), config_map("", json!({})));
    create_maps(&api, 2).await;
    let page = api.with("limit", 1).page(&maps).await.unwrap();
    let from = api.with("resourceVersion", sandbox.revision());
    create_maps(&api, 3).await;
    assert_eq!(from.watch(&maps).await.unwrap().next().await.unwrap().unwrap()["type"], "ADDED");

    create_maps(&api, 1).await;
    let mut watch = from.watch(&maps).await.unwrap();
    let event = watch.next().await.unwrap().unwrap();
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
    assert_eq!(watch.next().await.unwrap(), None);
    assert_refused(
        api.with("continue", page["metadata"]["continue"].as_str().unwrap()).page(&maps).await,
        410,
        "Expired",
    );
}

#[tokio::test(start_paused = true)]
async fn bookmarks_come_until_the_timeout() {
    let (sandbox, api) = with_widgets().await;
    let start = Instant::now();
    let mut watch = api
        .with("allowWatchBookmarks", true)
        .with("timeoutSeconds", 150)
        .watch(&widget("", json!({})))
        .await
        .unwrap();
    for minute in [1, 2] {
        create_maps(&api, 1).await;
        let event = watch.next().await.unwrap().unwrap();
        assert_eq!((&event["type"], start.elapsed()), (&json!("BOOKMARK"), Duration::from_secs(60 * minute)));
        assert_eq!(event["object"]["metadata"]["resourceVersion"], sandbox.revision().to_string());
    }
    assert_eq!((watch.next().await.unwrap(), start.elapsed()), (None, Duration::from_secs(150)));
    assert_eq!(sandbox.now().to_string(), "2026-01-01T00:02:30Z");
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_does_not_read_is_dropped() {
    let api = Api::in_process(&sandbox(|settings| settings.watch_backlog = 5));
    let start = Instant::now();
    let mut idle = api.with("allowWatchBookmarks", true).watch(&config_map("", json!({}))).await.unwrap();
    create_maps(&api, 20).await;
    for _ in 0..5 {
        assert_eq!(idle.next().await.unwrap().unwrap()["type"], "ADDED");
    }
    assert_eq!((idle.next().await.unwrap(), start.elapsed()), (None, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_independent_and_replays_its_seed() {
    let (prepared, _) = with_widgets().await;
    let run = async |seed| {
        let fork = prepared.fork(Settings {
            seed,
            start: "2026-06-01T00:00:00Z".parse().unwrap(),
            ..Settings::default()
        });
        let (sender, log) = mpsc::channel();
        fork.observe(move |change| sender.send((change.revision, change.new.as_deref().cloned())).unwrap());
        let api = Api::in_process(&fork);
        tokio::time::sleep(Duration::from_secs(7)).await;
        api.delete(&api.create(&widget("", json!({"metadata": {"generateName": "w-"}}))).await.unwrap())
            .await
            .unwrap();
        log.try_iter().collect::<Vec<(u64, Option<Value>)>>()
    };
    let first = run(1).await;
    assert_eq!(first[0].1.as_ref().unwrap()["metadata"]["creationTimestamp"], "2026-06-01T00:00:07Z");
    assert_eq!(first[1], (prepared.revision() + 2, None));
    assert_eq!(first, run(1).await);
    assert_ne!(first, run(2).await);
}
