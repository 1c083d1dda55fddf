use std::path::PathBuf;

use clap::Args;
use kubeloop::{
    client::{self, Client, HttpTransport},
    controllers::{
        addresses::DualStack,
        node_ipam::{self, Allocator, Config, ConfigError},
    },
};
use url::{Host, Url};

use super::blame;
use super::{Chosen, ControllerFlags, OrEmpty, Wiring, google::DefaultCredentials, or_empty};
use super::{Name, Ranges, name, ranges};
use kubeloop::{
    app::{BoolFlag, parse_name},
    controllers::SyncError,
};

const GCE_ENDPOINT: &str = "https://compute.googleapis.com/compute/v1/";

#[derive(Debug, Args)]
#[group(id = "node-ipam")]
#[command(next_help_heading = "node-ipam")]
pub struct Flags {
    /// Give each Node a range of Pod addresses
    #[arg(long, switch = false)]
    allocate_node_cidrs: bool,
    /// The range of Pods' addresses, or one of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", value_parser = ranges)]
    cluster_cidr: Option<Ranges>,
    /// Prefix length of a Node's range, for a single stack [default: 24 for IPv4, 64 for IPv6]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size: Option<u8>,
    /// Prefix length of a Node's IPv4 range [default: 24]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size_ipv4: Option<u8>,
    /// Prefix length of a Node's IPv6 range [default: 64]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size_ipv6: Option<u8>,
    /// RangeAllocator, or with Compute Engine IPAMFromCluster or IPAMFromCloud
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator")]
    cidr_allocator_type: Allocator,
    /// Root of the Compute Engine API
    #[arg(long, value_name = "URL", default_value = GCE_ENDPOINT)]
    gce_endpoint: String,
    /// Project of the instances [default: that in each Node's provider id]
    #[arg(long, value_name = "NAME", value_parser = project)]
    gce_project: Option<Name>,
    /// File with an OAuth access token, read again as it rotates [default: Google's default credentials]
    #[arg(long, value_name = "FILE", value_parser = or_empty::<PathBuf>)]
    gce_token_file: Option<OrEmpty<PathBuf>>,
    /// Secondary range of the subnet that aliases belong to [default: its primary range]
    #[arg(long, value_name = "NAME", value_parser = name)]
    gce_secondary_range_name: Option<Name>,
}

pub fn wire(all: &ControllerFlags, chosen: Chosen) -> Result<Option<Wiring>, SyncError> {
    let flags = &all.node_ipam;
    match chosen {
        _ if flags.allocate_node_cidrs => {}
        Chosen::ByStar => return Ok(None),
        Chosen::ByName => return Err(blame("allocate-node-cidrs", "node-ipam needs it")),
    }
    let cluster = flags.cluster_cidr.clone().flatten().ok_or_else(|| blame("cluster-cidr", "node-ipam needs it"))?;
    let mut config = Config::new(cluster);
    config.services = all.service_cluster_ip_range.clone().flatten();
    config.allocator = flags.cidr_allocator_type;
    config.project = flags.gce_project.clone().flatten();
    config.secondary_range_name = flags.gce_secondary_range_name.clone().flatten();
    let [ipv4, ipv6] = flags.mask_sizes(&config.cluster)?;
    config.node_prefix_ipv4 = ipv4.unwrap_or(config.node_prefix_ipv4);
    config.node_prefix_ipv6 = ipv6.unwrap_or(config.node_prefix_ipv6);
    config.check().map_err(|error| blame(flags.to_blame_for(&error), error))?;

    let needs_cloud = config.allocator != Allocator::Range;
    let has_cloud_flags = matches!(flags.gce_token_file, Some(Some(_)))
        || !["", GCE_ENDPOINT].contains(&&*flags.gce_endpoint)
        || config.project.is_some()
        || config.secondary_range_name.is_some();
    let mut wiring = Wiring::new(move |manager| {
        if has_cloud_flags && !needs_cloud {
            tracing::warn!(
                "the --gce flags do nothing unless --cidr-allocator-type is IPAMFromCluster or IPAMFromCloud"
            );
        }
        manager.controller(node_ipam::NAME, |it| node_ipam::run(it, config))
    });
    if needs_cloud {
        // Here, neither may be empty: a slip in a template must not lead to another cloud or identity.
        let endpoint = endpoint(&flags.gce_endpoint)?;
        let empty = || blame("gce-token-file", "it is empty; leave it out for Google's default credentials");
        let token_file = flags.gce_token_file.clone().map(|file| file.ok_or_else(empty)).transpose()?;
        wiring.connect = Some(Box::new(move |client| connect(client, &endpoint, token_file)));
    }
    Ok(Some(wiring))
}

impl Flags {
    /// A recording keeps these flags even while node-ipam is off, so they must never hold a credential.
    pub fn check_for_credentials(&self) -> Result<(), SyncError> {
        if self.gce_endpoint.is_empty() { Ok(()) } else { endpoint(&self.gce_endpoint).map(drop) }
    }

    /// The sizes that were given for IPv4 and for IPv6.
    fn mask_sizes(&self, cluster: &DualStack) -> Result<[Option<u8>; 2], SyncError> {
        // As in kube-controller-manager, 0 stands for the default.
        let [either, ipv4, ipv6] =
            [self.node_cidr_mask_size, self.node_cidr_mask_size_ipv4, self.node_cidr_mask_size_ipv6]
                .map(|size| size.filter(|&size| size != 0));
        let lacks = |ipv4| cluster.iter().all(|range| range.addr().is_ipv4() != ipv4);
        let (flag, cause) = match (either, ipv4, ipv6) {
            (Some(_), ..) if cluster.len() > 1 => {
                ("node-cidr-mask-size", "with two ranges, use its -ipv4 and -ipv6 forms")
            }
            (Some(_), None, None) => return Ok([either; 2]),
            (Some(_), ..) => ("node-cidr-mask-size", "it cannot be combined with its -ipv4 or -ipv6 form"),
            (_, Some(_), _) if lacks(true) => ("node-cidr-mask-size-ipv4", "--cluster-cidr has no IPv4 range"),
            (_, _, Some(_)) if lacks(false) => ("node-cidr-mask-size-ipv6", "--cluster-cidr has no IPv6 range"),
            _ => return Ok([ipv4, ipv6]),
        };
        Err(blame(flag, cause))
    }

    fn to_blame_for(&self, error: &ConfigError) -> &'static str {
        match error {
            ConfigError::DoesNotFit(cluster, _) | ConfigError::TooBig(cluster, _) => match self.node_cidr_mask_size {
                Some(1..) => "cluster-cidr and --node-cidr-mask-size",
                _ if cluster.addr().is_ipv4() => "cluster-cidr and --node-cidr-mask-size-ipv4",
                _ => "cluster-cidr and --node-cidr-mask-size-ipv6",
            },
            ConfigError::NoIpv6Aliases(_) => "cluster-cidr and --cidr-allocator-type",
            _ => "cluster-cidr and --service-cluster-ip-range",
        }
    }
}

fn project(text: &str) -> Result<Name, String> {
    if text.is_empty() {
        return Ok(None);
    }
    // Older projects are named `domain:project`.
    text.split(':').try_for_each(|part| parse_name(part).map(drop)).map(|()| Some(text.to_owned()))
}

/// The errors do not quote the text, which may hold a password.
fn endpoint(text: &str) -> Result<Url, SyncError> {
    let url = Url::parse(text).map_err(|error| blame("gce-endpoint", format_args!("it is no URL: {error}")))?;
    let is_loopback = match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let cause = match url.scheme() {
        // A recording keeps this flag.
        _ if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
            "it may hold no user, password or query; use --gce-token-file"
        }
        "https" => return Ok(url),
        "http" if is_loopback => return Ok(url),
        _ => "the token is sent to it, so it must be https, or http on loopback",
    };
    Err(blame("gce-endpoint", cause))
}

fn connect(client: Client, endpoint: &Url, token_file: Option<PathBuf>) -> Result<Client, SyncError> {
    let config = client::Config::new(endpoint);
    let http = HttpTransport::new(&config).map_err(|error| blame("gce-endpoint", error))?;
    let Some(path) = token_file else {
        return Ok(client.with_backend(node_ipam::CLOUD, DefaultCredentials::new(http)));
    };
    let http = HttpTransport::new(&config.with_token_file(path)).map_err(|error| blame("gce-token-file", error))?;
    Ok(client.with_backend(node_ipam::CLOUD, http))
}
