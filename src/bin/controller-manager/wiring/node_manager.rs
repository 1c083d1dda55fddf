use clap::Args;
use kubeloop::controllers::node_manager::{self, Config};

use super::{Chosen, ControllerFlags, Wiring};
use kubeloop::{app::BoolFlag, controllers::SyncError};

#[derive(Debug, Args)]
#[group(id = "node-manager")]
#[command(next_help_heading = "node-manager")]
pub struct Flags {
    /// Wait for the Node's pod CIDRs, and exit if they change
    #[arg(long, switch = false)]
    watch_pod_cidrs: bool,
    /// Exit if the Node's IPs change or it is deleted; otherwise only log that
    #[arg(long, switch = true)]
    exit_on_node_change: bool,
}

pub fn wire(flags: &ControllerFlags, chosen: Chosen) -> Result<Option<Wiring>, SyncError> {
    if chosen == Chosen::ByStar {
        return Ok(None);
    }
    let mut config = Config::new(flags.node_name(node_manager::NAME)?);
    config.watch_pod_cidrs = flags.node_manager.watch_pod_cidrs;
    config.exit_on_node_change = flags.node_manager.exit_on_node_change;
    let set_up = |context| node_manager::run(context, config);
    Ok(Some(Wiring::new(|manager| manager.unelected_controller(node_manager::NAME, set_up))))
}
