//! Chapter 8: an old and a new release of one controller run side by side, with an election and without one.

use std::{sync::Arc, time::Duration};

use kubeloop::{client::Request, k8s_openapi::api::core::v1::Node, prelude::*};
use serde_json::json;

use crate::stage::{Program, Stage};

pub async fn takeover(stage: &mut Stage) {
    stage.show(&["lease", "write", "stop"]);
    stage.create("a");
    stage.start_program("old", elected("old"));
    stage.until(1).await;
    stage.say("the new replica starts");
    stage.start_program("new", elected("new"));
    stage.until(9).await;
    stage.say("the old replica can no longer renew the Lease");
    stage.refuse(is_a_claim_by_the_old_replica);
    stage.until(20).await;
    stage.create("b");
    stage.until(35).await;
}

pub async fn no_election(stage: &mut Stage) {
    stage.show(&["write"]);
    stage.server.delay_watches(Duration::from_secs(1));
    stage.create("a");
    stage.start("old", |context| signer(context, "old"));
    stage.until(2).await;
    stage.say("the new replica starts");
    stage.start("new", |context| signer(context, "new"));
    stage.until(7).await;
}

fn elected(release: &'static str) -> Program {
    Arc::new(move |manager| {
        let election = LeaderElection::new("default", "signer").identity(release);
        manager.leader_election(election).controller(release, move |context| signer(context, release))
    })
}

fn is_a_claim_by_the_old_replica(request: &Request) -> bool {
    String::from_utf8_lossy(&request.body).contains(r#""holderIdentity":"old""#)
}

/// Puts the name of its release on every Node.
struct Signer {
    api: Api<Node>,
    nodes: Lister<Node>,
    release: &'static str,
}

impl Controller for Signer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        if node.label("release") != Some(self.release) {
            self.api.patch(key, &Patch::merge(json!({"metadata": {"labels": {"release": self.release}}}))).await?;
        }
        Ok(())
    }
}

async fn signer(context: Context, release: &'static str) -> Result<(), SyncError> {
    let api = context.api::<Node>();
    let nodes = context.informer(&api);
    let queue = context.queue(release, default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Signer { api, nodes: nodes.lister(), release }, queue, 1).await
}
