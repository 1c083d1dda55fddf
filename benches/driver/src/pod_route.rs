//! The whole binary as the multi-cluster gateway, until it has handled every Pod.

use std::{
    net::TcpListener,
    path::Path,
    time::{Duration, Instant},
};

use http::Method;
use kubeloop::client::{Client, Config, Request};
use serde_json::json;
use tempfile::TempDir;
use tokio::{process::Command, time::sleep};

use crate::{
    Options, Result,
    plane::Plane,
    process::{Process, built},
    results::{AFTER_SYNC, Results},
    workload::create,
};

/// The part after the slash is the back end.
pub const ROWS: [&str; 2] = ["pod-route/log", "pod-route/ovs"];
/// No Pod runs on this node, so each needs a flow.
const NODE: &str = "gateway";
const FLAGS: &str = "--controllers=pod-route --gateway-namespace=default --ovs-table=20 --ovs-next-table=21 \
                     --gateway-mac=0a:00:00:00:00:01";
const CRD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/crds/gateways.yaml");
/// Answering is part of what is measured, so we do not ask more often.
const POLL: Duration = Duration::from_millis(50);

pub async fn measure(options: &Options, plane: &Plane, results: &mut Results) -> Result {
    let rows: Vec<_> = ROWS.into_iter().filter(|row| options.wants(row)).collect();
    if !rows.is_empty() {
        name_the_gateway(plane).await?;
    }
    for row in rows.repeat(options.runs) {
        let backend = row.trim_start_matches("pod-route/");
        let switch = if backend == "ovs" { Some(Switch::start().await?) } else { None };
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let metrics = Client::new(&Config::new(format!("http://{address}")))?.with_qps(0.0, 0);
        let mut command = Command::new(built("controller-manager")?);
        command.args(FLAGS.split(' ')).args(["--node-name", NODE, "--route-backend", backend]);
        command.arg(format!("--http-bind-address={address}")).arg("--kubeconfig").arg(plane.server.kubeconfig());
        command.envs(switch.iter().map(|switch| ("OVS_RUNDIR", switch.folder.path())));

        let mut process = Process::start(row, command)?;
        // The first key is added when the cache has synced, and the workers start when all flows are in.
        let synced = process.run_until(reaches(&metrics, "workqueue_adds_total", 1)).await?;
        process.run_until(reaches(&metrics, "workqueue_work_duration_seconds_count", options.pods)).await?;
        let figures = [&process.cost()?[..], &[(AFTER_SYNC, synced.elapsed().as_secs_f64())]].concat();
        if let Some(switch) = &switch {
            switch.expect_flows(options.pods).await?;
        }
        results.record(row, &figures);
        process.stop().await?;
    }
    Ok(())
}

async fn name_the_gateway(plane: &Plane) -> Result {
    output(Command::from(plane.server.kubectl()).args(["create", "-f", CRD])).await?;
    plane.server.wait_for_definitions()?;
    let version = "multicluster.crd.antrea.io/v1alpha1";
    let gateway = json!({"apiVersion": version, "kind": "Gateway", "metadata": {"name": NODE}});
    create(&plane.client, &format!("/apis/{version}/namespaces/default/gateways"), &gateway, "kubectl").await
}

/// Waits until a metric of the queue of Pod IPs reaches `least`. Returns the last moment when it may not have.
async fn reaches(metrics: &Client, name: &str, least: usize) -> Result<Instant> {
    let (series, mut short) = (format!("{name}{{name=\"pod-route\"}} "), Instant::now());
    loop {
        let asked = Instant::now();
        // At first it is not listening.
        if let Ok(page) = metrics.send(Request::new(Method::GET, "/metrics")).await {
            let page = page.bytes(usize::MAX).await?;
            let value = str::from_utf8(&page)?.lines().find_map(|line| line.strip_prefix(&series));
            if value.map(str::parse::<usize>).transpose()? >= Some(least) {
                return Ok(short);
            }
        }
        short = asked;
        sleep(POLL).await;
    }
}

/// An Open vSwitch of our own, which needs neither root nor the kernel module.
struct Switch {
    _daemons: [Process; 2],
    folder: TempDir,
}

impl Switch {
    async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let command = |line| ovs(folder.path(), line);
        output(&mut command("ovsdb-tool create conf.db")).await?;
        let database = Process::start("ovsdb-server", command("ovsdb-server conf.db --remote=punix:db.sock"))?;
        output(&mut command("ovs-vsctl --retry --timeout=60 --no-wait init")).await?;
        let switch = Process::start("ovs-vswitchd", command("ovs-vswitchd --enable-dummy --disable-system"))?;
        output(&mut command("ovs-vsctl --timeout=60 add-br br-int -- set bridge br-int datapath_type=dummy")).await?;
        Ok(Self { _daemons: [switch, database], folder })
    }

    async fn expect_flows(&self, count: usize) -> Result {
        let totals = output(&mut ovs(self.folder.path(), "ovs-ofctl dump-aggregate br-int table=20")).await?;
        let right = totals.split_whitespace().any(|total| total == format!("flow_count={count}"));
        if right { Ok(()) } else { Err(format!("the switch should hold {count} flows: {totals}").into()) }
    }
}

fn ovs(folder: &Path, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let folders = ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"].map(|name| (name, folder));
    command.args(words).envs(folders).current_dir(folder);
    command
}

async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
