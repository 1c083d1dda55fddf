//! A whole operator. A `Mirror` copies one ConfigMap or Secret to other namespaces, in this cluster and in a second one.

pub mod controller;
pub mod resource;
pub mod restart;

use std::path::PathBuf;

use kubeloop::{client::Config, prelude::*};

/// The name under which the client knows the second cluster.
pub const REMOTE: &str = "remote";

/// The operator's own flags.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Read and write ConfigMaps and Secrets in these namespaces only. Copies in any other are left alone
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// The kubeconfig of the second cluster
    #[arg(long, value_name = "FILE")]
    pub remote_kubeconfig: Option<PathBuf>,
    /// Have the servers check each write, and store none. It needs --leader-elect=false
    #[arg(long)]
    pub dry_run: bool,
}

impl Flags {
    /// Adds the second cluster to `client`, if there is one.
    pub fn connect(&self, client: Client) -> Result<Client, SyncError> {
        // Such a client cannot take the Lease from the real operator.
        let client = if self.dry_run { client.dry_run() } else { client };
        let Some(path) = &self.remote_kubeconfig else { return Ok(client) };
        Ok(client.with_cluster(REMOTE, Client::new(&Config::from_kubeconfig(path)?)?))
    }
}
