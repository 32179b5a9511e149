//! Child processes, ports and waiting.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use super::Outcome;

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A command that sees nothing of the developer's environment, and so cannot find their cluster.
pub fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", "/nonexistent");
    command
}

pub fn tool(name: &str) -> Command {
    let path = project(".tools/bin").join(name);
    assert!(path.exists(), "{name} is missing: run `make test`, or `scripts/tools.sh {name}`");
    isolated(&path)
}

pub fn shell(dir: &Path, script: &str) -> Outcome {
    Outcome::of_command(
        isolated(Path::new("bash")).current_dir(dir).env("HOME", dir).args(["-ec", script]),
        "",
    )
}

/// The first of three free ports in a row. They lie below the range that outgoing connections use.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    (0..4000)
        .map(|_| (process::id() % 4000 * 397 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 4000)
        .map(|slot| u16::try_from(20_000 + 3 * slot).unwrap())
        .find(|first| (*first..first + 3).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()))
        .expect("no free ports")
}

/// The limit is there to end a broken test. It is no measure of speed.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { child, log }
    }

    /// Its output goes to a pipe that nobody reads.
    pub fn start_unread(command: &mut Command) -> Self {
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { child, log: PathBuf::new() }
    }

    /// Its output goes to a pipe whose reader has gone.
    pub fn start_with_closed_output(command: &mut Command) -> Self {
        let mut process = Self::start_unread(command);
        drop((process.child.stdout.take(), process.child.stderr.take()));
        process
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap().map(|status| status.code().unwrap_or(-1))
    }

    /// `VmRSS` for now, `VmHWM` for the peak.
    pub fn memory_kib(&self, field: &str) -> u32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = if self.log.to_string_lossy().contains("guard-") { 12 } else { 2 };
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(tail)..].join("\n"));
        }
    }
}
