//! Runs the binary as a user would, and keeps a transcript.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use berth_sandbox::Server;
use berth_testbed::Scene;
use expect_test::ExpectFile;
use regex::{Captures, Regex};
use tempfile::TempDir;

pub(crate) const BERTH: &str = env!("CARGO_BIN_EXE_berth");

pub(crate) struct Shell {
    /// The working folder and the home, and first on the `PATH`.
    folder: TempDir,
    transcript: String,
    _server: Option<Server>,
}

impl Shell {
    pub(crate) fn without_cluster() -> Self {
        let shell = Self { folder: tempfile::tempdir().unwrap(), transcript: String::new(), _server: None };
        for name in ["berth", "kubectl-kueue", "kubectl_complete-kueue"] {
            std::os::unix::fs::symlink(BERTH, shell.path(name)).unwrap();
        }
        shell
    }

    pub(crate) async fn on(scene: &Scene) -> Self {
        let (kubeconfig, server) = match scene.embedded() {
            Some((embedded, _)) => {
                let server = embedded.sandbox().serve(0).await.unwrap();
                (server.kubeconfig(), Some(server))
            }
            None => (std::fs::read_to_string(scene.cluster().unwrap().kubeconfig()).unwrap(), None),
        };
        let shell = Self { _server: server, ..Self::without_cluster() };
        shell.write("kubeconfig", kubeconfig);
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// No test may reach the developer's own cluster, so nothing is inherited but the `PATH`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let (mut command, folder) = (Command::new("/bin/sh"), self.folder.path());
        command.args(["-c", &format!("exec 2>&1; {line}")]).current_dir(folder).env_clear();
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command
            .env("HOME", folder)
            .env("KUBECONFIG", "kubeconfig")
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        command
    }

    /// What it prints, with its exit code if it fails.
    pub(crate) async fn output(&self, line: &str) -> String {
        let mut command = self.command(line);
        let mut output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
        if !output.status.success() {
            writeln!(output.stdout, "[{}]", output.status).unwrap();
        }
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs each line.
    pub(crate) async fn run(&mut self, lines: &str) {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let output = self.output(line).await;
            self.transcript += &format!("$ {line}\n{}\n", output.trim_end());
        }
    }

    /// Ages and the hashes in Workloads' names differ from run to run.
    pub(crate) fn check(&mut self, expected: ExpectFile) {
        let (age, hash) =
            (Regex::new(r"   (\d+[smhdy]){1,2}\b").unwrap(), Regex::new(r"-[0-9a-f]{5}\b").unwrap());
        let transcript = std::mem::take(&mut self.transcript);
        let timeless = age.replace_all(&transcript, |it: &Captures| format!("{:1$}", "   ~", it[0].len()));
        let lines = hash
            .replace_all(&timeless, "-#####")
            .lines()
            .map(|it| it.trim_end().to_owned() + "\n")
            .collect::<String>();
        expected.assert_eq(&lines);
    }
}
