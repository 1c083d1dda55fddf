use kubeloop::controllers::service_cidr::{self, Config};

use super::blame;
use super::{Chosen, ControllerFlags, Wiring};
use kubeloop::controllers::SyncError;

pub fn wire(flags: &ControllerFlags, chosen: Chosen) -> Result<Option<Wiring>, SyncError> {
    let config = match (flags.service_cluster_ip_range.clone().flatten(), chosen) {
        (Some(ranges), _) => Config::new(ranges),
        (None, Chosen::ByStar) => return Ok(None),
        (None, Chosen::ByName) => return Err(blame("service-cluster-ip-range", "service-cidr needs it")),
    };
    let set_up = |context| service_cidr::run(context, config);
    Ok(Some(Wiring::new(|manager| manager.controller(service_cidr::NAME, set_up))))
}
