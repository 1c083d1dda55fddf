//! A process that is measured from outside, so that all contenders are measured alike. Needs Linux.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use nix::{time::ClockId, unistd::Pid};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::{
    Result,
    results::{CPU, Measure, PEAK, WALL},
};

/// No step of any contender should come near this.
const PATIENCE: Duration = Duration::from_secs(600);

/// Dropping it kills the process.
pub struct Process {
    name: String,
    child: Child,
    id: u32,
    started: Instant,
    commands: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    log: NamedTempFile,
}

/// A program that was built beside this one.
pub fn built(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

impl Process {
    /// `setup` is the name of a contender, and then its words.
    pub fn contender(setup: &str, kubeconfig: Option<&Path>) -> Result<Self> {
        let (name, words) = setup.split_once(' ').unwrap_or((setup, ""));
        let mut command = Command::new(built(&format!("contender-{name}"))?);
        command.args(words.split(' ')).envs(kubeconfig.map(|path| ("KUBECONFIG", path)));
        command.envs(words.contains("http1").then_some(("DISABLE_HTTP2", "1")));
        Self::start(setup, command)
    }

    pub fn start(name: &str, mut command: Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?).kill_on_drop(true);
        let started = Instant::now();
        let mut child = command.spawn().map_err(|error| format!("cannot start {name}: {error}"))?;
        let (Some(id), Some(commands), Some(output)) = (child.id(), child.stdin.take(), child.stdout.take()) else {
            return Err(format!("{name} ended at once").into());
        };
        Ok(Self { name: name.into(), child, id, started, commands, answers: BufReader::new(output).lines(), log })
    }

    /// The next line that it prints.
    pub async fn answer(&mut self) -> Result<String> {
        match timeout(PATIENCE, self.answers.next_line()).await {
            Ok(Ok(Some(line))) => Ok(line),
            Ok(_) => Err(self.failure("ended")),
            Err(_) => Err(self.failure("does not answer")),
        }
    }

    pub async fn ask(&mut self, command: &str, count: usize) -> Result<String> {
        self.commands.write_all(format!("{command} {count}\n").as_bytes()).await?;
        self.answer().await
    }

    /// Waits for `condition`, unless the process ends first.
    pub async fn run_until<T>(&mut self, condition: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = timeout(PATIENCE, condition) => outcome.map_err(|_| self.failure("does not finish"))?,
            _ = self.child.wait() => Err(self.failure("ended")),
        }
    }

    /// Waits until it is gone, so that freeing its memory does not fall into the next contender's time.
    pub async fn stop(mut self) -> Result {
        Ok(self.child.kill().await?)
    }

    /// Everything that it has cost since it started.
    pub fn cost(&self) -> Result<[(Measure, f64); 3]> {
        Ok([(WALL, self.started.elapsed().as_secs_f64()), (CPU, self.cpu_seconds()?), (PEAK, self.peak_megabytes()?)])
    }

    /// User and system time of all its threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.id.try_into()?))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kibibytes.ok_or_else(|| self.failure("ended"))?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    fn failure(&self, what: &str) -> Box<dyn std::error::Error> {
        let log = fs::read_to_string(self.log.path()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        format!("{} {what}. Its log ends:\n{}", self.name, lines[lines.len().saturating_sub(10)..].join("\n")).into()
    }
}
