//! The `controller-manager` binary: the five controllers on [`App`], with a file for the flags of each.

mod wiring;

use std::process::ExitCode;

use kubeloop::{
    app::App,
    controllers::pod_route::{BACKEND, LogSwitch, gateways},
};
use wiring::{ControllerFlags, Plan};

/// The C library's allocator takes an eighth of a busy controller's CPU time. This is quicker, and costs 1 to 3 MB.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    App::new(env!("CARGO_BIN_NAME"), |flags: &ControllerFlags, manager| Ok(Plan::new(flags)?.install(manager)))
        .about(
            "Runs Kubernetes controllers against a cluster, or replays a recording of such a run",
            env!("CARGO_PKG_VERSION"),
        )
        .lease("kube-system", "kubeloop")
        .connect(|flags, client| Plan::new(flags)?.connect(client))
        .stand_ins(|server| {
            server.serve(gateways());
            server.serve_backend(BACKEND, LogSwitch::default());
        })
        .demo(include_bytes!("../../../testdata/demo.jsonl"))
        .run()
}
