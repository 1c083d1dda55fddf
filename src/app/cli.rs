//! The command line. Flags have kube-controller-manager's names where it has one.

use std::{ffi::OsString, num::NonZeroU8, path::PathBuf, time::Duration};

use clap::{Args, Subcommand, ValueEnum};

use super::flag_syntax::{BoolFlag, parse_duration, parse_name};
use crate::ObjectKey;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a recording again, offline; exit 1 if the writes differ
    Replay {
        /// A file made with --record
        file: PathBuf,
        #[command(flatten)]
        output: OutputFlags,
        /// The controllers' flags [default: those of the recording]
        #[arg(last = true, value_name = "FLAGS")]
        flags: Vec<String>,
    },
    /// Show what the controllers would do with the changes in these files, offline
    Drive {
        /// Recordings, output of kubectl get --watch, lists, manifests, or steps written by hand
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The controllers' flags [default: those of the recording]
        #[arg(last = true, value_name = "FLAGS")]
        flags: Vec<String>,
    },
    /// Print roles that allow what recorded runs did
    Rbac(RbacFlags),
    /// Print the program's CustomResourceDefinitions
    Crds,
    /// Replay the built-in recording and narrate it
    Demo {
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub struct OutputFlags {
    /// Narrate every step: frame, FIFO, store, handler, add, sync, write, backoff, drop
    #[arg(long, switch = false)]
    pub explain: bool,
    /// Show every write that differs, and not only the first
    #[arg(long, switch = false)]
    pub all_differences: bool,
    /// Write a page with a timeline of the run
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct RunFlags {
    /// Write everything that is sent and received to this new file
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub observation: ObservationFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// Kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, the Pod's service account]
    #[arg(long, value_name = "FILE")]
    // Not a path, which could not be empty. As with kubectl, an empty one is none.
    pub kubeconfig: Option<OsString>,
    /// Context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Address of the API server, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,
    /// Requests per second; negative for no limit
    #[arg(long, value_name = "QPS", default_value_t = 20.0, allow_negative_numbers = true)]
    pub kube_api_qps: f64,
    /// Requests that may be sent at once after a quiet time
    #[arg(long, value_name = "COUNT", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_api_burst: u32,
    /// The form in which to ask for lists and watches of built-in resources
    #[arg(long, value_name = "TYPE", default_value = "application/vnd.kubernetes.protobuf")]
    pub kube_api_content_type: ContentType,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ContentType {
    #[value(name = "application/vnd.kubernetes.protobuf")]
    Protobuf,
    #[value(name = "application/json")]
    Json,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Act only while holding a Lease. This does not hold back a controller that runs once on each node
    #[arg(long, switch = true)]
    pub leader_elect: bool,
    /// How long others wait for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader goes on without renewing
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub leader_elect_renew_deadline: Duration,
    /// Pause between attempts to take or renew the Lease; a leader pauses for a third of the renew deadline at most
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub leader_elect_retry_period: Duration,
    /// Name of the Lease
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub leader_elect_resource_name: Option<String>,
    /// Namespace of the Lease
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub leader_elect_resource_namespace: Option<String>,
    /// Split the keys of the controllers that allow it into this many shards, up to 255, which all replicas share
    #[arg(long, value_name = "N", value_parser = shard_count)]
    pub shards: Option<NonZeroU8>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Observation")]
pub struct ObservationFlags {
    /// Where to serve /healthz, /readyz and /metrics; 0 for nowhere
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    pub http_bind_address: String,
    /// Also serve /debug: queues, keys in backoff, dropped keys, informers
    #[arg(long, switch = false)]
    pub enable_debug: bool,
    /// Verbosity: 4 adds each sync and its causes
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,
    /// Form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Args)]
pub struct RbacFlags {
    /// Files made with --record
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Also print the bindings for this ServiceAccount
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_account)]
    pub service_account: Option<ObjectKey>,
    /// The name of the roles and bindings, of which each ServiceAccount needs its own [default: that of the program]
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// Print the roles for this other cluster of the program's
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
}

fn shard_count(text: &str) -> Result<NonZeroU8, &'static str> {
    text.parse().or(Err("it must be a whole number from 1 to 255"))
}

fn service_account(text: &str) -> Result<ObjectKey, &'static str> {
    text.parse::<ObjectKey>().ok().filter(|key| key.namespace().is_some()).ok_or("write it as NAMESPACE/NAME")
}
