use clap::Args;
use kubeloop::controllers::nodelink::{self, Config, MachineApi};

use super::{Chosen, ControllerFlags, Name, OrEmpty, Wiring, name, or_empty};
use kubeloop::controllers::SyncError;

#[derive(Debug, Args)]
#[group(id = "nodelink")]
#[command(next_help_heading = "nodelink")]
pub struct Flags {
    /// machine.openshift.io/v1beta1, cluster.k8s.io/v1alpha1, cluster.x-k8s.io/v1beta2 or cluster.x-k8s.io/v1beta1
    /// [default: the first of these that is served]
    #[arg(long, value_name = "GROUP/VERSION", value_parser = or_empty::<MachineApi>)]
    machine_api_version: Option<OrEmpty<MachineApi>>,
    /// Watch the Machines of this namespace only [default: all]
    #[arg(long, value_name = "NAME", value_parser = name)]
    machine_namespace: Option<Name>,
}

#[expect(clippy::unnecessary_wraps, reason = "every controller is wired through the same signature")]
pub fn wire(flags: &ControllerFlags, chosen: Chosen) -> Result<Option<Wiring>, SyncError> {
    let mut config = Config::default();
    config.api = flags.nodelink.machine_api_version.flatten();
    config.namespace = flags.nodelink.machine_namespace.clone().flatten();
    config.optional = chosen == Chosen::ByStar;
    Ok(Some(Wiring::new(|manager| {
        manager.sharded_controller(nodelink::NAME, |context| nodelink::run(context, config))
    })))
}
