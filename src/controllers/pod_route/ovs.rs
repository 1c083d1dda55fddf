//! The back end that programs Open vSwitch, by running `ovs-ofctl` with no shell in between.

use std::{
    collections::BTreeSet,
    io,
    iter::empty,
    net::IpAddr,
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    process::{Child, Command},
    time::timeout,
};

use super::{
    openflow::{InvalidSetting, Mac, OvsName, Printed, Table, Template, cross_cluster_flows, our_flows},
    switch::{Changes, FlowTable, Flows, answer},
};
use kubeloop::client::{Request, Response, Transport, TransportError};

const PROGRAM: &str = "ovs-ofctl";
/// For each run of the program. A bundle of 30,000 flows takes about a second.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// A refused bundle is quoted flow by flow. The start says why.
const MAX_COMPLAINT_BYTES: u64 = 400;

/// Where in the switch the flows go. The defaults are Antrea's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OvsConfig {
    /// The integration bridge.
    pub bridge: OvsName,
    /// The table that holds the flows.
    pub table: Table,
    /// The table that they send packets on to.
    pub next_table: Table,
    /// The source address that they give packets. The default is that of `gateway_port`.
    pub gateway_mac: Option<Mac>,
    /// The local gateway port.
    pub gateway_port: OvsName,
}

impl Default for OvsConfig {
    fn default() -> Self {
        Self {
            bridge: OvsName("br-int".into()),
            table: Table("L3Forwarding".into()),
            next_table: Table("L3DecTTL".into()),
            gateway_mac: None,
            gateway_port: OvsName("antrea-gw0".into()),
        }
    }
}

/// A local Open vSwitch. `ovs-ofctl` is looked for on `PATH`, and finds the bridge in `OVS_RUNDIR` or its default.
#[derive(Debug)]
pub struct OvsSwitch {
    config: OvsConfig,
    /// The gateway port's address, as last read.
    port_mac: Mutex<Option<Mac>>,
    /// How many flows at the last read looked like ours from afar, but were not. A count includes them.
    lookalikes: AtomicUsize,
    contested: Mutex<Contested>,
}

/// The Pod IPs for which, at the last read, another owner had a flow in the very place of ours.
#[derive(Debug, Default)]
struct Contested {
    ips: BTreeSet<IpAddr>,
    /// The flows that we were asked for and left out. They count as installed, or the controller would keep trying.
    withheld: Flows,
}

impl OvsSwitch {
    /// Fails if the next table is plainly not a later one. The switch need not be up yet.
    pub fn new(config: OvsConfig) -> Result<Self, InvalidSetting> {
        let numbers = config.table.number().zip(config.next_table.number());
        if config.table == config.next_table || numbers.is_some_and(|(table, next)| next < table) {
            return Err(InvalidSetting("the next table must have a higher number than the table of the flows"));
        }
        Ok(Self { config, port_mac: Mutex::default(), lookalikes: AtomicUsize::new(0), contested: Mutex::default() })
    }

    /// Checks that `ovs-ofctl` can be run. It blocks for as long as that takes.
    pub fn check_installed() -> io::Result<()> {
        let output = std::process::Command::new(PROGRAM).arg("--version").output();
        output.map(drop).map_err(|error| io::Error::new(error.kind(), format!("cannot run {PROGRAM}: {error}")))
    }

    async fn template(&self) -> Result<Template<'_>, String> {
        let known = self.config.gateway_mac.or(*self.port_mac.lock());
        let mac = if let Some(mac) = known { mac } else { self.read_port_mac().await? };
        Ok(Template::new(&self.config.table, &self.config.next_table, mac))
    }

    async fn read_port_mac(&self) -> Result<Mac, String> {
        let OvsName(port) = &self.config.gateway_port;
        let mut mac = None;
        let look = |line: &str| mac = mac.or(line.split_once("): addr:").and_then(|(_, mac)| mac.trim().parse().ok()));
        self.run(&[], "dump-ports-desc", port, empty(), look).await?;
        *self.port_mac.lock() = mac;
        mac.ok_or_else(|| format!("the switch shows no address for the port {port}"))
    }

    /// Runs `ovs-ofctl OPTIONS VERB BRIDGE ARGUMENT`. Input and output go line by line, as either can be megabytes.
    async fn run(
        &self,
        options: &[&str],
        verb: &str,
        argument: &str,
        input: impl Iterator<Item = String>,
        each_line: impl FnMut(&str),
    ) -> Result<(), String> {
        let mut command = Command::new(PROGRAM);
        command.args(["-O", "OpenFlow15"]).args(options).args([verb, &self.config.bridge.0, argument]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let child = command.spawn().map_err(|error| format!("cannot run {PROGRAM}: {error}"))?;
        match timeout(TIME_LIMIT, converse(child, input, each_line)).await {
            Ok(outcome) => outcome.map_err(|error| format!("{PROGRAM} {verb}: {error}")),
            Err(_) => Err(format!("{PROGRAM} {verb} did not finish in {TIME_LIMIT:?}")),
        }
    }
}

impl Contested {
    /// Takes the changes to contested IPs out of `changes`.
    fn withhold(&mut self, changes: &mut Changes) {
        for ip in &self.ips {
            match changes.remove(ip) {
                Some(Some(host)) => _ = self.withheld.insert(*ip, Some(host)),
                Some(None) => _ = self.withheld.remove(ip),
                None => {}
            }
        }
    }
}

impl Transport for OvsSwitch {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        answer(self, request).boxed()
    }
}

impl FlowTable for OvsSwitch {
    async fn flows(&self) -> Result<Flows, String> {
        // A port can come back from a restart with another address.
        *self.port_mac.lock() = None;
        let template = self.template().await?;
        // The next table must be printed in the way that we write it. With no option, ovs-ofctl prints numbers to a
        // pipe, and still takes a name as input.
        let options =
            if self.config.next_table.number().is_some() { &["--no-stats"][..] } else { &["--no-stats", "--names"] };
        let (mut flows, mut lookalikes) = (Flows::new(), 0);
        let (mut foreign, mut in_our_place) = (Vec::new(), BTreeSet::new());
        let read = |line: &str| match template.parse(line) {
            Printed::Ours(ip, host) => _ = flows.insert(ip, host),
            Printed::Lookalike => lookalikes += 1,
            Printed::Foreign { ip, in_our_place: is_in_our_place } => {
                foreign.push(ip);
                if is_in_our_place {
                    in_our_place.insert(ip);
                }
            }
            Printed::Unrelated => {}
        };
        self.run(options, "dump-flows", &cross_cluster_flows(&self.config.table), empty(), read).await?;
        if let Some(ip) = foreign.first() {
            let what = "another owner has flows for Pod IPs; they are left alone, and may outrank ours";
            tracing::warn!(flows = foreign.len(), example = %ip, "{what}");
        }
        self.lookalikes.store(lookalikes, Relaxed);
        let mut contested = self.contested.lock();
        contested.withheld.retain(|ip, _| in_our_place.contains(ip));
        contested.ips = in_our_place;
        flows.extend(&contested.withheld);
        Ok(flows)
    }

    async fn count(&self) -> Result<usize, String> {
        let mut count = None;
        let look = |line: &str| count = count.or(line.split_once("flow_count=").and_then(|(_, n)| n.parse().ok()));
        self.run(&[], "dump-aggregate", &our_flows(&self.config.table), empty(), look).await?;
        let count: usize = count.ok_or_else(|| format!("{PROGRAM} dump-aggregate printed no count"))?;
        Ok(count.saturating_sub(self.lookalikes.load(Relaxed)) + self.contested.lock().withheld.len())
    }

    async fn change(&self, mut changes: Changes) -> Result<(), String> {
        let template = self.template().await?;
        self.contested.lock().withhold(&mut changes);
        if changes.is_empty() {
            return Ok(());
        }
        let commands = changes.into_iter().map(|(ip, host)| template.command(ip, host));
        self.run(&["--bundle"], "add-flows", "-", commands, |_| ()).await
    }

    async fn clear(&self) -> Result<(), String> {
        self.run(&["--bundle"], "del-flows", &our_flows(&self.config.table), empty(), |_| ()).await?;
        self.lookalikes.store(0, Relaxed);
        self.contested.lock().withheld.clear();
        Ok(())
    }
}

/// Feeds and drains all three pipes at once, since the child may block on any of them.
async fn converse(
    mut child: Child,
    input: impl Iterator<Item = String>,
    mut each_line: impl FnMut(&str),
) -> io::Result<()> {
    let (Some(stdin), Some(stdout), Some(mut stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("it has no pipes"));
    };
    let feed = async {
        let mut stdin = BufWriter::new(stdin);
        for line in input {
            stdin.write_all(line.as_bytes()).await?;
        }
        stdin.flush().await
    };
    let read = async {
        let mut lines = BufReader::new(stdout).lines();
        while let Some(line) = lines.next_line().await? {
            each_line(&line);
        }
        Ok(())
    };
    let mut complaint = Vec::new();
    let listen = async {
        (&mut stderr).take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(drop)
    };
    let (written, read, heard) = tokio::join!(biased; feed, read, listen);
    let status = child.wait().await?;
    if status.success() {
        return written.and(read).and(heard);
    }
    let complaint = String::from_utf8_lossy(&complaint).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(io::Error::other(format!("{complaint} ({status})")))
}
