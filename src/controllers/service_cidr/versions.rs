//! The versions of the ServiceCIDR API, and finding out which one a cluster has.

use std::time::Duration;

use kubeloop::{
    client::{Client, Error, Resource},
    controllers::Context,
};

/// Since Kubernetes 1.33.
pub(super) const STABLE: &str = "networking.k8s.io/v1";
/// In 1.31 and 1.32, if it is turned on. The fields that we use are the same.
const BETA: &str = "networking.k8s.io/v1beta1";
const DISCOVERY_PERIOD: Duration = Duration::from_secs(10);
const NOT_SERVED: &str = "this server has no ServiceCIDRs; they need Kubernetes 1.33, or 1.31 with their beta API on";

pub(super) fn in_version(api_version: &str) -> Resource {
    Resource::cluster(api_version, "ServiceCIDR", "servicecidrs")
}

/// Asks the server until it serves them. A cluster without them works well, so the controller is ready meanwhile.
pub(super) async fn discover(context: &Context, just_refused: &Resource) -> Resource {
    let mut is_first_try = true;
    loop {
        match first_served(context.client()).await {
            // The server contradicts itself, as it can while it starts. Trying again at once could be a tight loop.
            Ok(Some(resource)) if is_first_try && resource == *just_refused => {
                context.set_readiness(Err(format!("not served: servicecidrs in {}", resource.api_version())));
            }
            Ok(Some(resource)) => {
                tracing::info!(api = resource.api_version(), "found ServiceCIDRs");
                context.set_readiness(Ok(()));
                context.set_idle(None);
                return resource;
            }
            Ok(None) => {
                context.set_readiness(Ok(()));
                context.set_idle(Some(NOT_SERVED));
            }
            Err(error) => context.set_readiness(Err(format!("discovery failed: {error}"))),
        }
        is_first_try = false;
        tokio::time::sleep(DISCOVERY_PERIOD).await;
    }
}

async fn first_served(client: &Client) -> Result<Option<Resource>, Error> {
    for resource in [STABLE, BETA].map(in_version) {
        if client.resources(resource.api_version()).await?.contains(&resource) {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}
