//! A real Open vSwitch in a scratch folder. It needs no privileges and no kernel module, and carries no traffic.
//!
//! Its bridge has Antrea's names, so pod-route needs no switch flags, only [`Ovs::point_at`].
#![allow(dead_code, reason = "each binary that includes this uses a part of it")]

use std::{
    fs::File,
    process::{Child, Command},
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub const BRIDGE: &str = "br-int";
pub const GATEWAY_MAC: &str = "0a:00:00:00:00:01";
/// Matches pod-route's flows. `L3Forwarding` is table 20, and `L3DecTTL` is 21.
pub const POD_FLOWS: &str = "table=20,cookie=0x6b7562656c70/-1,dl_dst=aa:bb:cc:dd:ee:f0";
const INSTALL: &str = "install Open vSwitch; on Debian, `apt-get install openvswitch-switch`";

/// Dropping it kills both daemons.
pub struct Ovs {
    daemons: Vec<Child>,
    dir: TempDir,
}

impl Ovs {
    /// Blocks until the bridge answers.
    pub fn start() -> Self {
        let mut ovs = Self { daemons: Vec::new(), dir: tempfile::tempdir().unwrap() };
        ovs.run("ovsdb-tool", &["create"]);
        ovs.spawn("ovsdb-server", &[&format!("--remote=punix:{}/db.sock", ovs.dir.path().display())]);
        let bridge = format!(
            "--retry --timeout=120 --no-wait init \
             -- add-br {BRIDGE} -- set bridge {BRIDGE} datapath_type=dummy fail_mode=secure \
             -- add-port {BRIDGE} antrea-gw0 -- set interface antrea-gw0 type=internal mac=\"{GATEWAY_MAC}\" \
             -- add-port {BRIDGE} tun0 -- set interface tun0 type=geneve options:remote_ip=flow \
             -- --id=@a create Flow_Table name=L3Forwarding -- --id=@b create Flow_Table name=L3DecTTL \
             -- set bridge {BRIDGE} flow_tables:20=@a flow_tables:21=@b"
        );
        ovs.run("ovs-vsctl", &bridge.split(' ').collect::<Vec<_>>());
        ovs.start_switch();
        ovs
    }

    /// Kills `ovs-vswitchd`, and starts it again with no flows.
    pub fn restart(&mut self) {
        self.kill_last();
        self.start_switch();
    }

    /// Makes `command`, and any `ovs-ofctl` that it runs, use this switch and no other.
    pub fn point_at<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"].map(|name| (name, self.dir.path())))
    }

    /// The output of `ovs-ofctl VERB BRIDGE ARGUMENT`.
    pub fn ofctl(&self, verb: &str, argument: &str) -> String {
        self.run("ovs-ofctl", &["-O", "OpenFlow15", "--no-names", verb, BRIDGE, argument])
    }

    /// How many flows pod-route has in the switch.
    pub fn pod_flow_count(&self) -> usize {
        self.ofctl("dump-aggregate", POD_FLOWS).split("flow_count=").nth(1).unwrap().trim().parse().unwrap()
    }

    /// What the switch would do with a packet.
    pub fn trace(&self, packet: &str) -> String {
        self.run("ovs-appctl", &["ofproto/trace", BRIDGE, packet])
    }

    fn start_switch(&mut self) {
        self.spawn("ovs-vswitchd", &["--enable-dummy", "--disable-system", "--disable-system-route"]);
        let started = Instant::now();
        let mut probe = self.command("ovs-ofctl");
        probe.args(["-O", "OpenFlow15", "dump-aggregate", BRIDGE, "table=L3Forwarding"]);
        while !probe.output().expect(INSTALL).status.success() {
            let log = || std::fs::read_to_string(self.dir.path().join("ovs-vswitchd.log")).unwrap();
            assert!(started.elapsed() < Duration::from_secs(120), "the bridge did not come up: {}", log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // The daemons are in sbin, which is not on an ordinary user's PATH.
        let path = format!("{}:/usr/sbin:/usr/local/sbin", std::env::var("PATH").unwrap_or_default());
        self.point_at(&mut command).env("PATH", path);
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}; {INSTALL}"));
        assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn spawn(&mut self, program: &str, arguments: &[&str]) {
        let log = File::create(self.dir.path().join(format!("{program}.log"))).unwrap();
        let daemon = self.command(program).args(arguments).args(["--pidfile", "-vsyslog:off"]).stderr(log).spawn();
        self.daemons.push(daemon.unwrap_or_else(|error| panic!("cannot run {program}: {error}; {INSTALL}")));
    }

    fn kill_last(&mut self) {
        if let Some(mut daemon) = self.daemons.pop() {
            _ = daemon.kill();
            _ = daemon.wait();
        }
    }
}

impl Drop for Ovs {
    fn drop(&mut self) {
        while !self.daemons.is_empty() {
            self.kill_last();
        }
    }
}
