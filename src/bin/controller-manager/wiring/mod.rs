//! From flags to controllers. Each controller has a file here with its flags and a `wire` function.

mod google;
mod node_ipam;
mod node_manager;
mod nodelink;
mod pod_route;
mod service_cidr;

use clap::{ArgMatches, Args, FromArgMatches, parser::ValueSource};
use kubeloop::{client::Client, controllers::addresses::DualStack, manager::Manager};

use crate::Exit;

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
    #[arg(long, value_name = "CIDR[,CIDR]", value_parser = crate::flag_syntax::ranges, help_heading = "Controllers")]
    service_cluster_ip_range: Option<DualStack>,
    /// The name of the Node that this process runs on, for node-manager and pod-route
    #[arg(long, value_name = "NAME", value_parser = crate::flag_syntax::name, help_heading = "Controllers")]
    node_name: Option<String>,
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
type Wire = fn(&ControllerFlags, Chosen) -> Result<Option<Wiring>, Exit>;

const CONTROLLERS: &[(&str, Wire)] = &[
    ("nodelink", nodelink::wire),
    ("node-ipam", node_ipam::wire),
    ("service-cidr", service_cidr::wire),
    ("node-manager", node_manager::wire),
    ("pod-route", pod_route::wire),
];

type Connect = Box<dyn FnOnce(Client) -> Result<Client, Exit> + Send>;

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
pub struct Plan(Vec<(&'static str, Wiring)>);

impl Plan {
    pub fn new(flags: &ControllerFlags) -> Result<Self, Exit> {
        flags.node_ipam.check_for_credentials()?;
        let list: Vec<_> = flags.controllers.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).collect();
        let known: Vec<_> = CONTROLLERS.iter().map(|&(name, _)| name).collect();
        if let Some(unknown) =
            list.iter().find(|&&item| item != "*" && !known.contains(&item.strip_prefix('-').unwrap_or(item)))
        {
            return Err(Exit::flag(
                "controllers",
                format_args!("there is no {unknown:?}; there are {}", known.join(", ")),
            ));
        }
        let mut plan = Vec::new();
        for &(name, wire) in CONTROLLERS {
            // As in kube-controller-manager, the first mention of a name decides.
            let chosen = match list.iter().find(|item| item.strip_prefix('-').unwrap_or(item) == name) {
                Some(&item) => (item == name).then_some(Chosen::ByName),
                None => list.contains(&"*").then_some(Chosen::ByStar),
            };
            plan.extend(chosen.map(|chosen| wire(flags, chosen)).transpose()?.flatten().map(|wiring| (name, wiring)));
        }
        if plan.is_empty() {
            Err(Exit::flag("controllers", "that leaves no controller to run"))
        } else {
            Ok(Self(plan))
        }
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|&(name, _)| name).collect()
    }

    pub fn connect(&mut self, client: Client) -> Result<Client, Exit> {
        self.0
            .iter_mut()
            .filter_map(|(_, wiring)| wiring.connect.take())
            .try_fold(client, |client, connect| connect(client))
    }

    pub fn install(self, manager: Manager) -> Manager {
        self.0.into_iter().fold(manager, |manager, (_, wiring)| (wiring.install)(manager))
    }
}

impl ControllerFlags {
    fn node_name(&self, controller: &str) -> Result<&str, Exit> {
        self.node_name.as_deref().ok_or_else(|| Exit::flag("node-name", format_args!("{controller} needs it")))
    }

    fn command() -> clap::Command {
        Self::augment_args(clap::Command::new("").no_binary_name(true).args_override_self(true))
    }

    /// Those that stand on the command line, as `--flag=value`.
    pub fn given(matches: &ArgMatches) -> Vec<String> {
        let given = |flag: &clap::Arg| {
            let id = flag.get_id().as_str();
            let values = matches.get_raw(id).filter(|_| matches.value_source(id) != Some(ValueSource::DefaultValue))?;
            Some(format!(
                "--{}={}",
                flag.get_long()?,
                Vec::from_iter(values.map(|value| value.to_string_lossy())).join(",")
            ))
        };
        Self::command().get_arguments().filter_map(given).collect()
    }

    pub fn parse(flags: &[String]) -> Result<Self, Exit> {
        let parsed = Self::command().try_get_matches_from(flags).and_then(|matches| Self::from_arg_matches(&matches));
        parsed.map_err(|error| Exit::Usage(error.to_string().lines().next().unwrap_or_default().replace("error: ", "")))
    }
}
