//! A server process that ends with its handle.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use http::Method;
use tokio::time::{Instant, sleep};

use super::call::call;
use crate::client::{HttpTransport, Request};

/// The kind of the error for a server that exited before it was ready.
pub(super) const EXITED: io::ErrorKind = io::ErrorKind::UnexpectedEof;
/// A few seconds are usual, but several tests may be starting theirs beside a compiler.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// etcd follows the error of an unknown flag with some 20 lines of usage.
const LOG_LINES_SHOWN: usize = 30;

pub(super) struct ServerProcess {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl ServerProcess {
    /// Runs the command in `dir`, appending its output to `NAME.log` there.
    pub fn spawn(name: &'static str, mut command: Command, dir: &Path) -> io::Result<Self> {
        let log = dir.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        let child = command.current_dir(dir).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.map_err(|error| io::Error::new(error.kind(), format!("cannot start {name}: {error}")))?;
        Ok(Self { name, child, log })
    }

    /// Waits until a GET of `path` succeeds.
    pub async fn wait_until_serving(&mut self, transport: &HttpTransport, path: &str) -> io::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let outcome = call(transport, Request::new(Method::GET, path)).await;
            if let Some(status) = self.child.try_wait()? {
                return Err(self.failure(EXITED, &format!("ended with {status}")));
            }
            match outcome {
                Ok(_) => return Ok(()),
                Err(error) if Instant::now() >= deadline => {
                    return Err(self.failure(io::ErrorKind::TimedOut, &format!("did not become ready: {error}")));
                }
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Quotes the log, because its folder is about to be deleted.
    fn failure(&self, kind: io::ErrorKind, what: &str) -> io::Error {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        io::Error::new(kind, format!("{} {what}. Its log ends:\n{tail}", self.name))
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // An error means that it has ended already. Waiting makes sure that its port is free.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
