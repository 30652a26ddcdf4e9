//! `explain`, `simulate` and `shadow`.

pub(crate) mod explain;
mod explain_properties;
mod explain_words;
pub(crate) mod moves;
pub(crate) mod shadow;
pub(crate) mod simulate;
pub(crate) mod time;
mod traces;
mod users;
mod waste;

use std::process::{Child, Output};

use berth_testbed::fixtures::With;
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::Shell;

impl Shell {
    fn save(&self, name: &str, objects: &[Value]) {
        self.write(name, objects.iter().map(|object| format!("{object}\n")).collect::<String>());
    }

    /// What `berth` prints, without times of day.
    async fn ask(&self, arguments: &str) -> String {
        timeless(&self.output(&format!("berth {arguments}")).await)
    }

    /// For a command that needs no cluster.
    fn pipe(&self, input: &[u8], arguments: &str) -> String {
        self.write("input", input);
        let Output { stdout, status, .. } =
            self.command(&format!("cat input | berth {arguments}")).output().unwrap();
        String::from_utf8(stdout).unwrap() + if status.success() { "" } else { "[failed]\n" }
    }

    fn start(&self, arguments: &str) -> (Child, Stream) {
        let mut child = self.command(&format!("exec berth {arguments}")).spawn().unwrap();
        let output = Stream::new(child.stdout.take().unwrap());
        (child, output)
    }
}

/// Puts the default Configuration where commands look for it.
async fn configure(scene: &Scene) {
    let configuration = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration";
    let config_map = reference("v1", "ConfigMap", "kueue-system", "kueue-manager-config");
    scene
        .api
        .apply(&config_map.with(json!({"data": {"controller_manager_config.yaml": configuration}})))
        .await
        .unwrap();
}

/// Gives the user nothing but those rules, in the namespace or else everywhere. The sandbox has no rights.
async fn grant(scene: &Scene, user: &str, rules: Vec<Value>, namespace: &str) {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let of_kind = |kind, namespace| reference(&format!("{RBAC}/v1"), kind, namespace, user);
    let binding = of_kind(if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" }, namespace)
        .with(json!({
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": user},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        }));
    scene.create([of_kind("ClusterRole", "").with(json!({"rules": rules})), binding]).await;
}

fn timeless(text: &str) -> String {
    let words = text.split_inclusive([' ', ',', '\n']).map(|word| {
        let bare = word.trim_end_matches([' ', ',', '.', '\n']);
        if bare.parse::<jiff::Timestamp>().is_ok() { word.replace(bare, "TIME") } else { word.to_owned() }
    });
    words.collect()
}

/// A stream of a process that goes on, read a little at a time.
struct Stream(tokio::sync::mpsc::UnboundedReceiver<String>);

impl Stream {
    fn new(pipe: impl std::io::Read + Send + 'static) -> Self {
        let (sender, lines) = tokio::sync::mpsc::unbounded_channel();
        let pipe = std::io::BufRead::lines(std::io::BufReader::new(pipe));
        std::thread::spawn(move || pipe.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self(lines)
    }

    /// Up to and with the next line that has the text.
    async fn until(&mut self, wanted: &str) -> String {
        let mut text = String::new();
        while !text.contains(wanted) {
            let line = tokio::time::timeout(std::time::Duration::from_secs(60), self.0.recv()).await;
            text += &(line.ok().flatten().unwrap_or_else(|| panic!("{wanted:?} is not in {text:?}")) + "\n");
        }
        timeless(&text)
    }
}

const PRIORITY: &str = "kueue.x-k8s.io/priority-class";

fn within(namespace: &str, object: Value) -> Value {
    object.with(json!({"metadata": {"namespace": namespace}}))
}
