//! The Machine APIs, and finding out which one a cluster has.

use std::{fmt, str::FromStr, time::Duration};

use kubeloop::{
    client::{Client, Error, Resource},
    controllers::Context,
};

const DISCOVERY_PERIOD: Duration = Duration::from_secs(10);

/// An API that has Machines. Of those that a cluster serves, the first in this list is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MachineApi {
    /// `machine.openshift.io/v1beta1`.
    OpenShift,
    /// `cluster.k8s.io/v1alpha1`.
    ClusterV1Alpha1,
    /// Cluster API's `cluster.x-k8s.io/v1beta2`.
    ClusterApiV1Beta2,
    /// Cluster API's `cluster.x-k8s.io/v1beta1`.
    ClusterApiV1Beta1,
}

impl MachineApi {
    const ALL: [Self; 4] = [Self::OpenShift, Self::ClusterV1Alpha1, Self::ClusterApiV1Beta2, Self::ClusterApiV1Beta1];

    /// Where its Machines live.
    pub fn resource(self) -> Resource {
        Resource::namespaced(self.api_version(), "Machine", "machines")
    }

    /// The annotation on a Node that names its Machine.
    pub fn link_annotation(self) -> &'static str {
        match self {
            Self::OpenShift => "machine.openshift.io/machine",
            Self::ClusterV1Alpha1 => "cluster.k8s.io/machine",
            // `cluster.x-k8s.io/machine` is Cluster API's own, and has no namespace in it.
            Self::ClusterApiV1Beta2 | Self::ClusterApiV1Beta1 => "kubeloop/machine",
        }
    }

    pub(super) fn has_node_ref(self) -> bool {
        self == Self::OpenShift
    }

    /// Cluster API has a controller of its own that links Nodes. We add our annotation, and touch nothing of that one's.
    pub(super) fn is_cluster_api(self) -> bool {
        matches!(self, Self::ClusterApiV1Beta2 | Self::ClusterApiV1Beta1)
    }

    fn api_version(self) -> &'static str {
        match self {
            Self::OpenShift => "machine.openshift.io/v1beta1",
            Self::ClusterV1Alpha1 => "cluster.k8s.io/v1alpha1",
            Self::ClusterApiV1Beta2 => "cluster.x-k8s.io/v1beta2",
            Self::ClusterApiV1Beta1 => "cluster.x-k8s.io/v1beta1",
        }
    }
}

/// Asks the server until it serves one, or the one that is `chosen`. Meanwhile it is ready only if that is `optional`.
pub(super) async fn discover(
    context: &Context,
    chosen: Option<MachineApi>,
    optional: bool,
    mut just_refused: Option<MachineApi>,
) -> MachineApi {
    let wanted = chosen.map_or(MachineApi::ALL.to_vec(), |api| vec![api]);
    loop {
        let (problem, tolerable) = match first_served(context.client(), &wanted).await {
            // The server contradicts itself, as it can while it starts. Trying again at once could be a tight loop.
            Ok(Some(api)) if just_refused == Some(api) => (format!("not served: machines in {api}"), false),
            Ok(Some(api)) => {
                tracing::info!(%api, "found the Machine API");
                context.set_readiness(Ok(()));
                context.set_idle(None);
                return api;
            }
            Ok(None) => (format!("not served: machines in {}", either(&wanted)), optional),
            Err(error) => (format!("discovery failed: {error}"), false),
        };
        just_refused = None;
        context.set_idle(Some(&problem));
        context.set_readiness(if tolerable { Ok(()) } else { Err(problem) });
        tokio::time::sleep(DISCOVERY_PERIOD).await;
    }
}

async fn first_served(client: &Client, wanted: &[MachineApi]) -> Result<Option<MachineApi>, Error> {
    for &api in wanted {
        if client.resources(api.api_version()).await?.contains(&api.resource()) {
            return Ok(Some(api));
        }
    }
    Ok(None)
}

fn either(apis: &[MachineApi]) -> String {
    Vec::from_iter(apis.iter().map(|api| api.api_version())).join(" or ")
}

impl fmt::Display for MachineApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.api_version())
    }
}

/// Text that names no Machine API.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it must be {}", either(&MachineApi::ALL))]
#[non_exhaustive]
pub struct UnknownMachineApi;

impl FromStr for MachineApi {
    type Err = UnknownMachineApi;

    fn from_str(text: &str) -> Result<Self, UnknownMachineApi> {
        let api = Self::ALL.into_iter().find(|api| api.api_version() == text.trim());
        api.ok_or(UnknownMachineApi)
    }
}
