//! The other manager is played by hand for each kind of difference, and by Berth itself on a cluster.

use std::time::Duration;

use berth_api::config::Settings;
use berth_control::shadow::Shadow;
use berth_control::{Change, Source};
use berth_testbed::fixtures::{With, cluster_queue, flavor, job, local_queue, priority_class, workload};
use berth_testbed::{Scene, reference};
use expect_test::expect;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{PRIORITY, configure, grant};
use crate::Shell;

struct Script {
    shadow: Shadow,
    version: u64,
    told: String,
}

impl Script {
    fn new() -> Self {
        let mut script = Self {
            shadow: Shadow::new(&Settings::default(), Duration::from_secs(10)),
            version: 1,
            told: String::new(),
        };
        for source in script.shadow.control().sources() {
            script.shadow.observe(Timestamp::UNIX_EPOCH, source, Change::<&str>::ListBegan);
            script.shadow.observe(Timestamp::UNIX_EPOCH, source, Change::<&str>::ListEnded { version: 1 });
        }
        let queue = cluster_queue("team", &[("plain", 4), ("spot", 2)]);
        let queue = queue.with_spec(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        script.at(
            0,
            [
                reference("v1", "Namespace", "", "default"),
                flavor("plain"),
                flavor("spot"),
                queue,
                local_queue("team"),
            ],
        );
        script
    }

    fn at(&mut self, second: i64, objects: impl IntoIterator<Item = Value>) {
        let now = Timestamp::from_second(second).unwrap();
        for object in objects {
            self.version += 1;
            let is_its = |source: &Source| object["kind"] == source.resource().kind.as_str();
            let source = self.shadow.control().sources().into_iter().find(is_its).unwrap();
            let stamp =
                json!({"uid": object["metadata"]["name"], "resourceVersion": self.version.to_string()});
            self.shadow.observe(
                now,
                source,
                Change::Stored(object.with(json!({"metadata": stamp})).to_string()),
            );
        }
        for finding in self.shadow.review(now) {
            let finding = json!(finding).with(json!({"time": null, "admission": null, "theirs": null}));
            self.told += &format!("{second}: {finding}\n");
        }
    }
}

fn waiting(name: &str, pods: i64, priority: i64) -> Value {
    workload(name, "team", pods).with_spec(json!({"priority": priority}))
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason})
}

fn admitted(workload: &Value, flavor: &str) -> Value {
    let pods = &workload["spec"]["podSets"][0]["count"];
    let assignment =
        json!({"name": "main", "count": pods, "flavors": {"cpu": flavor}, "resourceUsage": {"cpu": pods}});
    let admission = json!({"clusterQueue": "team", "podSetAssignments": [assignment]});
    workload
        .clone()
        .with(json!({"status": {"admission": admission, "conditions": [condition("QuotaReserved", "")]}}))
}

fn preempted(admitted: Value) -> Value {
    admitted.with(json!({"status": {"conditions": [condition("QuotaReserved", ""), condition("Evicted", "Preempted")]}}))
}

#[test]
fn each_start_is_compared_and_timed() {
    let (mut script, [a, b, c]) =
        (Script::new(), [waiting("a", 3, 0), waiting("b", 1, 0), waiting("c", 4, 0)]);
    script.at(1, [a.clone()]);
    script.at(4, [admitted(&a, "plain"), b.clone()]);
    script.at(13, []);
    script.at(14, []);
    script.at(15, []);
    script.at(34, [admitted(&b, "spot"), c.clone()]);
    script.at(35, [admitted(&c, "plain")]);
    expect![[r#"
        4: {"soonerSeconds":3.0,"type":"sameStart","workload":"default/a"}
        14: {"type":"wouldStart","workload":"default/b"}
        34: {"soonerSeconds":30.0,"type":"otherPlace","workload":"default/b"}
        35: {"reason":"couldn't assign flavors to pod set main: insufficient quota for cpu in flavor spot, previously considered podsets requests (0) + current podset request (4) > maximum capacity (2), insufficient unused quota for cpu in flavor plain, 3 more needed","type":"wouldWait","workload":"default/c"}
    "#]].assert_eq(&script.told);
}

#[test]
fn each_preemption_is_compared() {
    let (mut script, [low, bystander]) = (
        Script::new(),
        [admitted(&waiting("low", 4, 0), "plain"), admitted(&waiting("bystander", 2, 0), "spot")],
    );
    script.at(1, [low.clone(), bystander.clone(), waiting("high", 4, 9)]);
    script.at(2, [preempted(bystander)]);
    script.at(11, []);
    script.at(12, [preempted(low)]);
    expect![[r#"
        2: {"type":"wouldSpare","workload":"default/bystander"}
        11: {"by":"default/high","type":"wouldPreempt","workload":"default/low"}
        12: {"soonerSeconds":11.0,"type":"samePreemption","workload":"default/low"}
    "#]]
    .assert_eq(&script.told);
}

#[test]
fn a_decision_that_a_newer_arrival_has_only_just_overtaken_still_agrees() {
    let (mut script, early) = (Script::new(), waiting("early", 4, 0));
    script.at(1, [early.clone()]);
    script.at(2, [waiting("urgent", 4, 9)]);
    script.at(3, [admitted(&early, "plain")]);
    expect![[r#"
        3: {"soonerSeconds":2.0,"type":"sameStart","workload":"default/early"}
    "#]]
    .assert_eq(&script.told);
}

pub(crate) async fn a_manager_that_decides_alike_is_agreed_with(scene: &Scene, shell: &mut Shell) {
    let policy = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    scene.queue(cluster_queue("team", &[("plain", 4)]).with_spec(policy)).await;
    let reader = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    configure(scene).await;
    if scene.cluster().is_some() {
        expect![[r#"
            error: cannot list the cluster's Workload objects: refused with status 403: workloads.kueue.x-k8s.io is forbidden: User "rita" cannot list resource "workloads" in API group "kueue.x-k8s.io" at the cluster scope
            [exit status: 1]
        "#]].assert_eq(&shell.ask("shadow --as rita").await);
        grant(scene, "rita", vec![reader], "").await;
    }
    let (mut shadow, mut output) = shell
        .start(&format!("shadow --for 5m --patience 5m {}", scene.cluster().map_or("", |_| "--as rita")));
    output.until("Following the cluster").await;

    scene.create([priority_class("high", 9), job("low", "team", 4)]).await;
    scene.job("low").runs().await;
    scene.create([job("high", "team", 4).labelled(PRIORITY, "high")]).await;
    let mut text = output.until("preempted").await;
    assert!(shell.output(&format!("kill -INT {}", shadow.id())).await.is_empty());
    text += &output.until("on average").await;
    assert!(shadow.wait().unwrap().success());
    let varies = |word: &str| {
        word.starts_with("default/") || word.starts_with(char::is_numeric) && word.ends_with('s')
    };
    let words = text.split(' ').map(|word| {
        if varies(word) {
            word.split(['-', '.']).nth(1).filter(|_| word.contains('/')).unwrap_or("_")
        } else {
            word
        }
    });
    expect![[r#"
        TIME  same     low started; Berth would have too, _ sooner
        TIME  same     low preempted; Berth would have too, _ sooner
        Decisions: 2 the same, 0 different.
        Jobs that both start: 1. Berth would have been _ sooner on average, and _ at most.
    "#]]
    .assert_eq(&words.collect::<Vec<_>>().join(" "));
}
