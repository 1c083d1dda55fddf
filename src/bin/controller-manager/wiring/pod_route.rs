use clap::{Args, ValueEnum};
use kubeloop::{
    client::Client,
    controllers::pod_route::{self, BACKEND, Config, LogSwitch, Mac, OvsConfig, OvsName, OvsSwitch, Table},
};

use super::blame;
use super::{Chosen, Connect, ControllerFlags, Name, OrEmpty, Wiring, name, or_empty};
use kubeloop::controllers::SyncError;

#[derive(Debug, Args)]
#[group(id = "pod-route")]
#[command(next_help_heading = "pod-route")]
pub struct Flags {
    /// The namespace of the Gateways [default: the Pod's own, or that of the kubeconfig's context]
    #[arg(long, value_name = "NAME", value_parser = name)]
    gateway_namespace: Option<Name>,
    /// Where the flows go
    #[arg(long, value_name = "KIND", default_value = "ovs")]
    route_backend: Backend,
    /// The integration bridge
    #[arg(long, value_name = "NAME", default_value = "br-int")]
    ovs_bridge: OvsName,
    /// The table that holds the flows, by name or number
    #[arg(long, value_name = "TABLE", default_value = "L3Forwarding")]
    ovs_table: Table,
    /// The later table that they send packets on to
    #[arg(long, value_name = "TABLE", default_value = "L3DecTTL")]
    ovs_next_table: Table,
    /// The source address of tunnelled packets [default: that of --gateway-port]
    #[arg(long, value_name = "MAC", value_parser = or_empty::<Mac>)]
    gateway_mac: Option<OrEmpty<Mac>>,
    /// The bridge's local gateway port
    #[arg(long, value_name = "NAME", default_value = "antrea-gw0")]
    gateway_port: OvsName,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Backend {
    /// Into Open vSwitch, through ovs-ofctl
    Ovs,
    /// Into the log, and nowhere else
    Log,
}

pub fn wire(all: &ControllerFlags, chosen: Chosen) -> Result<Option<Wiring>, SyncError> {
    if chosen == Chosen::ByStar {
        return Ok(None);
    }
    let (flags, mut config) = (&all.pod_route, Config::new(all.node_name(pod_route::NAME)?));
    config.namespace = flags.gateway_namespace.clone().flatten();
    let connect = match flags.route_backend {
        Backend::Ovs => connect_ovs(flags)?,
        Backend::Log => Box::new(|client: Client| Ok(client.with_backend(BACKEND, LogSwitch::default()))),
    };
    let wiring =
        Wiring::new(|manager| manager.unelected_controller(pod_route::NAME, |context| pod_route::run(context, config)));
    Ok(Some(Wiring { connect: Some(connect), ..wiring }))
}

fn connect_ovs(flags: &Flags) -> Result<Connect, SyncError> {
    let mut config = OvsConfig::default();
    (config.bridge, config.table, config.next_table) =
        (flags.ovs_bridge.clone(), flags.ovs_table.clone(), flags.ovs_next_table.clone());
    (config.gateway_mac, config.gateway_port) = (flags.gateway_mac.flatten(), flags.gateway_port.clone());
    let switch = OvsSwitch::new(config).map_err(|error| blame("ovs-next-table", error))?;
    Ok(Box::new(|client| {
        OvsSwitch::check_installed().map_err(|error| {
            blame("route-backend", format_args!("{error}; install Open vSwitch, or choose the back end `log`"))
        })?;
        Ok(client.with_backend(BACKEND, switch))
    }))
}
