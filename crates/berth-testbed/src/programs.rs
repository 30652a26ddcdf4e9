//! Finding Kubernetes' programs, and running child processes.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ring::rand::{SystemRandom, generate};
use tokio::time::Instant;

const KUBERNETES: &str = "1.34.3";

/// Finds `etcd`, `kube-apiserver`, `kubectl` and their kin in `KUBEBUILDER_ASSETS`, on `PATH`, or in the user's
/// cache, which micromamba fills from conda-forge the first time.
pub fn program(name: &str) -> Result<PathBuf> {
    let on_path = |variable, name: &str| {
        env::split_paths(&env::var_os(variable)?).map(|folder| folder.join(name)).find(|path| path.is_file())
    };
    if let Some(path) = on_path("KUBEBUILDER_ASSETS", name).or_else(|| on_path("PATH", name)) {
        return Ok(path);
    }
    // Debian keeps the server's programs off the path.
    let mut in_debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    if let Some(path) =
        in_debian.find_map(|it| Some(it.path().join("bin").join(name)).filter(|it| it.is_file()))
    {
        return Ok(path);
    }
    let home_cache = || Some(env::home_dir()?.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(home_cache)
        .context("no cache folder")?
        .join("berth");
    fs::create_dir_all(&cache)?;
    // Test binaries run side by side, and only one may install.
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    let (prefix, packages) = match name {
        "helm" => (cache.join("helm"), vec!["kubernetes-helm".to_owned()]),
        // The server may run as another user, who cannot read this one's cache.
        "initdb" | "pg_ctl" => (env::temp_dir().join("berth-postgresql"), vec!["postgresql".to_owned()]),
        _ => {
            let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
            (cache.join(format!("kubernetes-{KUBERNETES}")), vec![server, client, "etcd".to_owned()])
        }
    };
    if !prefix.exists()
        && let Some(micromamba) = on_path("PATH", "micromamba")
    {
        let mut install = Command::new(micromamba);
        install
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(packages);
        ensure!(install.status()?.success(), "micromamba could not install {name} into {}", prefix.display());
    }
    let path = prefix.join("bin").join(name);
    ensure!(path.is_file(), "{name} not found: set KUBEBUILDER_ASSETS, or put it or micromamba on PATH");
    Ok(path)
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    Ok(generate(&SystemRandom::new()).ok().context("no source of randomness")?.expose())
}

/// A free loopback port, for a child to listen on. It is below the range used for outgoing connections,
/// which could otherwise take it first.
pub fn free_port() -> Result<u16> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    for _ in 0..1000 {
        let [high, low, ..] = random_bytes::<4>()?;
        let port = 10_000 + u16::from_be_bytes([high, low]) % 22_000;
        if GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(port)
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            return Ok(port);
        }
    }
    bail!("no free port on loopback")
}

/// Repeats `attempt` until it succeeds, or returns its last error.
pub async fn retry<T, E, F>(patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A child process that logs to a file and is killed on drop.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self {
            child: child.with_context(|| format!("starting {:?}", command.get_program()))?,
            log: log.into(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The CPU time that it has used so far.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        // Linux gives the user and the system time in hundredths of a second.
        let ticks: u64 = after_name.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    fn mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(kib.with_context(|| format!("no {field}"))?.parse::<f64>()? / 1024.0)
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Fails, with the end of the log, if it has exited.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        bail!(
            "{} ends with {status}:\n{}",
            self.log.display(),
            lines[lines.len().saturating_sub(20)..].join("\n")
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
