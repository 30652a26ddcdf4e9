//! A PostgreSQL server of its own, on loopback.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::programs::{free_port, program};

/// It is stopped and deleted when this is dropped.
pub struct Postgres {
    folder: TempDir,
    port: u16,
}

impl Postgres {
    pub const PASSWORD: &str = "correct-horse";

    pub fn start() -> Result<Self> {
        let server = Self { folder: tempfile::tempdir()?, port: free_port()? };
        std::fs::set_permissions(server.folder.path(), PermissionsExt::from_mode(0o777))?;
        std::fs::write(server.folder.path().join("password"), Self::PASSWORD)?;
        server.run(
            "initdb",
            &[
                "--pgdata=data",
                "--username=berth",
                "--pwfile=password",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--no-sync",
            ],
        )?;
        server.resume().map(|()| server)
    }

    /// The URL holds the password.
    pub fn url(&self) -> String {
        format!("postgres://berth:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port)
    }

    pub fn stop(&self) -> Result<()> {
        self.run("pg_ctl", &["--pgdata=data", "--mode=immediate", "stop"])
    }

    pub fn resume(&self) -> Result<()> {
        let options = format!(
            "--options=-c listen_addresses=127.0.0.1 -c port={} -c unix_socket_directories=",
            self.port
        );
        self.run("pg_ctl", &["--pgdata=data", "--log=log", &options, "start"])
    }

    fn run(&self, name: &str, arguments: &[&str]) -> Result<()> {
        let output = unprivileged(&program(name)?).args(arguments).current_dir(&self.folder).output()?;
        ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged(program: &Path) -> Command {
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65534;
    let mut command = Command::new(program);
    if Command::new("id").arg("-u").output().is_ok_and(|it| it.stdout == b"0\n") {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
