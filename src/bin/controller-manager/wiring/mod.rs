//! From flags to controllers. Each controller has a file here with its flags and a `wire` function.

mod google;
mod node_ipam;
mod node_manager;
mod nodelink;
mod pod_route;
mod service_cidr;

use clap::Args;
use kubeloop::{
    client::Client,
    controllers::addresses::{AddressError, DualStack},
    manager::Manager,
};

use kubeloop::{app::parse_name, controllers::SyncError};

/// The flags that choose and configure controllers. A recording keeps these, and no others.
#[derive(Debug, Args)]
pub struct ControllerFlags {
    /// Which controllers to run: NAME turns one on, -NAME off, and * stands for nodelink, node-ipam (with
    /// --allocate-node-cidrs) and service-cidr (with --service-cluster-ip-range). The others are node-manager and pod-route
    #[arg(
        long,
        value_name = "LIST",
        default_value = "*",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Controllers"
    )]
    controllers: Vec<String>,
    /// The range of Services' addresses, or one of each IP family. service-cidr publishes it; node-ipam keeps out of it
    #[arg(long, value_name = "CIDR[,CIDR]", value_parser = ranges, help_heading = "Controllers")]
    service_cluster_ip_range: Option<Ranges>,
    /// The name of the Node that this process runs on, for node-manager and pod-route
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "Controllers")]
    node_name: Option<Name>,
    #[command(flatten)]
    nodelink: nodelink::Flags,
    #[command(flatten)]
    node_ipam: node_ipam::Flags,
    #[command(flatten)]
    node_manager: node_manager::Flags,
    #[command(flatten)]
    pod_route: pod_route::Flags,
}

/// How a controller came to be chosen.
#[derive(Clone, Copy, PartialEq)]
enum Chosen {
    ByName,
    ByStar,
}

/// Checks a controller's flags. `None` if it was only chosen by `*`, and `*` does not include it with these flags.
type Wire = fn(&ControllerFlags, Chosen) -> Result<Option<Wiring>, SyncError>;

const CONTROLLERS: &[(&str, Wire)] = &[
    ("nodelink", nodelink::wire),
    ("node-ipam", node_ipam::wire),
    ("service-cidr", service_cidr::wire),
    ("node-manager", node_manager::wire),
    ("pod-route", pod_route::wire),
];

type Connect = Box<dyn FnOnce(Client) -> Result<Client, SyncError> + Send>;

/// A controller whose flags are in order.
struct Wiring {
    /// Adds its real back end to the client. A replay leaves this out, so it needs no credentials and no switch.
    connect: Option<Connect>,
    install: Box<dyn FnOnce(Manager) -> Manager + Send>,
}

impl Wiring {
    fn new(install: impl FnOnce(Manager) -> Manager + Send + 'static) -> Self {
        Self { connect: None, install: Box::new(install) }
    }
}

/// The controllers that will run.
pub struct Plan(Vec<Wiring>);

impl Plan {
    pub fn new(flags: &ControllerFlags) -> Result<Self, SyncError> {
        flags.node_ipam.check_for_credentials()?;
        let list: Vec<_> = flags.controllers.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).collect();
        let known: Vec<_> = CONTROLLERS.iter().map(|&(name, _)| name).collect();
        if let Some(unknown) =
            list.iter().find(|&&item| item != "*" && !known.contains(&item.strip_prefix('-').unwrap_or(item)))
        {
            return Err(blame("controllers", format_args!("there is no {unknown:?}; there are {}", known.join(", "))));
        }
        let mut plan = Vec::new();
        for &(name, wire) in CONTROLLERS {
            // As in kube-controller-manager, the first mention of a name decides.
            let chosen = match list.iter().find(|item| item.strip_prefix('-').unwrap_or(item) == name) {
                Some(&item) => (item == name).then_some(Chosen::ByName),
                None => list.contains(&"*").then_some(Chosen::ByStar),
            };
            plan.extend(chosen.map(|chosen| wire(flags, chosen)).transpose()?.flatten());
        }
        if plan.is_empty() { Err(blame("controllers", "that leaves no controller to run")) } else { Ok(Self(plan)) }
    }

    pub fn connect(self, client: Client) -> Result<Client, SyncError> {
        self.0.into_iter().filter_map(|wiring| wiring.connect).try_fold(client, |client, connect| connect(client))
    }

    pub fn install(self, manager: Manager) -> Manager {
        self.0.into_iter().fold(manager, |manager, wiring| (wiring.install)(manager))
    }
}

impl ControllerFlags {
    fn node_name(&self, controller: &str) -> Result<&str, SyncError> {
        let name = self.node_name.as_ref().and_then(Option::as_deref);
        name.ok_or_else(|| blame("node-name", format_args!("{controller} needs it")))
    }
}

/// An error of usage that names its flag.
fn blame(flag: &str, cause: impl std::fmt::Display) -> SyncError {
    format!("--{flag}: {cause}").into()
}

/// These are `None` if the flag is empty, as a template leaves it.
type OrEmpty<T> = Option<T>;
type Ranges = OrEmpty<DualStack>;
type Name = OrEmpty<String>;

fn or_empty<T: std::str::FromStr>(text: &str) -> Result<OrEmpty<T>, T::Err> {
    (!text.trim().is_empty()).then(|| text.parse()).transpose()
}

fn name(text: &str) -> Result<Name, String> {
    (!text.is_empty()).then(|| parse_name(text)).transpose()
}

/// `10.0.0.0/16` or `10.0.0.0/16,fd00::/48`.
fn ranges(text: &str) -> Result<Ranges, AddressError> {
    or_empty(text)
}
