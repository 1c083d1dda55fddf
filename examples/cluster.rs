//! A real control plane on loopback to play with, until Ctrl-C. `make cluster` runs this.

use kubeloop::{manager::termination, testing::ControlPlane};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut stopped = std::pin::pin!(termination());
    let plane = tokio::select! {
        biased;
        () = &mut stopped => return Ok(()),
        plane = ControlPlane::start() => plane?,
    };
    create(&plane, "crds")?;
    plane.wait_for_definitions()?;
    create(&plane, "samples.yaml")?;
    println!(
        "The control plane is up. In another terminal:

  export KUBECONFIG='{}'
  alias kubectl='{}'
  cargo run -- --allocate-node-cidrs --cluster-cidr=10.244.0.0/16 -v=4 &
  kubectl get nodes --show-labels
  kubectl get nodes -o custom-columns=NAME:.metadata.name,CIDR:.spec.podCIDR
  kubectl label node worker-1 role-       # and watch nodelink put it back
  cargo run --example operator &
  kubectl describe website hello

It has no kubelet and no scheduler, so no Pod runs. Ctrl-C deletes it.",
        plane.kubeconfig().display(),
        plane.binary("kubectl").display(),
    );
    stopped.await;
    Ok(())
}

/// Creates the objects in a file or folder of `testdata`.
fn create(plane: &ControlPlane, name: &str) -> Result<(), Box<dyn std::error::Error>> {
    let path = format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"));
    let output = plane.kubectl().args(["create", "-f", &path]).output()?;
    if !output.status.success() {
        return Err(format!("kubectl create: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(())
}
