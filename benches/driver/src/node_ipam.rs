//! Two whole controller managers, each giving every Node a pod CIDR.

use std::{collections::HashSet, future::pending, path::PathBuf};

use kubeloop::{
    Identity, Meta, Object,
    client::Resource,
    informer::{Event, InformerOptions, SharedInformer},
};
use serde::Deserialize;
use tokio::{process::Command, sync::mpsc, task::JoinSet};

use crate::{
    Options, Result,
    plane::{Plane, Planes},
    process::{Process, built},
    results::Results,
    workload::Workload,
};

const THEIRS: &str = "node-ipam/kube-controller-manager";
const OURS: &str = "node-ipam/kubeloop";
/// At the usual limit of 20 requests a second, both would only wait.
const FLAGS: &str = "--allocate-node-cidrs --cluster-cidr=172.0.0.0/8 --leader-elect=false --kube-api-qps=100000 --kube-api-burst=100000";

#[derive(Deserialize)]
struct Node {
    metadata: Meta,
    spec: NodeSpec,
}

#[derive(Deserialize)]
struct NodeSpec {
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
}

impl Object for Node {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

pub async fn measure(options: &Options, planes: &Planes, results: &mut Results) -> Result {
    for row in [THEIRS, OURS].repeat(options.runs).into_iter().filter(|row| options.wants(row)) {
        // A pod CIDR cannot be taken back, so each run has a server of its own.
        let plane = planes.start(Workload::Nodes(options.nodes)).await?;
        let api = plane.client.api_at::<Node>(Resource::cluster("v1", "Node", "nodes"));
        let (nodes, (assigned, mut cidrs)) =
            (SharedInformer::new(api, InformerOptions::default()), mpsc::unbounded_channel());
        let handler = nodes.add_handler(move |event| {
            if let Event::Updated { new, .. } = event {
                _ = assigned.send(new.spec.pod_cidr.clone());
            }
        })?;
        let mut watching = JoinSet::new();
        watching.spawn(async move { nodes.run(pending()).await });
        handler.wait_for_sync().await;

        let mut process = Process::start(row, command(row, &plane)?)?;
        // Counting different CIDRs also shows that none was given twice.
        let all_assigned = async {
            let mut seen = HashSet::new();
            while seen.len() < options.nodes {
                seen.extend(cidrs.recv().await.ok_or("the watch on Nodes ended")?);
            }
            Ok(())
        };
        process.run_until(all_assigned).await?;
        results.record(row, &process.cost()?);
        process.stop().await?;
    }
    Ok(())
}

fn command(row: &str, plane: &Plane) -> Result<Command> {
    let (program, own_flags): (PathBuf, _) = match row {
        OURS => (built("controller-manager")?, ["--controllers=node-ipam", "--http-bind-address=0"]),
        _ => {
            (plane.server.binary("kube-controller-manager"), ["--controllers=node-ipam-controller", "--secure-port=0"])
        }
    };
    let mut command = Command::new(program);
    command.args(own_flags).args(FLAGS.split(' ')).arg("--kubeconfig").arg(plane.server.kubeconfig());
    Ok(command)
}
