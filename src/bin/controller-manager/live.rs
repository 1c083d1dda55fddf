//! Running against a cluster.

use clap::ArgMatches;
use kubeloop::{
    client::{Client, Config, ConfigOptions},
    manager::{LeaderElection, Manager},
    recording::{Header, Origin, Recorder},
};
use tokio::net::TcpListener;

use crate::{
    Exit,
    cli::{ConnectionFlags, ElectionFlags, RunFlags},
    logging,
    signals::Signals,
    wiring::{ControllerFlags, Plan},
};

pub fn run(flags: &RunFlags, given: &ArgMatches) -> Result<(), Exit> {
    let cannot_start = |error| Exit::Failure(format!("cannot start: {error}"));
    let signals = Signals::watch().map_err(cannot_start)?;
    // One thread is enough for work that waits on a server, and it makes the order in a recording exact.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let outcome = runtime.block_on(run_controllers(flags, given, &signals));
    // Dropping it would wait for name lookups that are under way.
    runtime.shutdown_background();
    outcome
}

async fn run_controllers(flags: &RunFlags, given: &ArgMatches, signals: &Signals) -> Result<(), Exit> {
    let mut plan = Plan::new(&flags.controllers)?;
    let election = election(&flags.election)?;
    let mut client = plan.connect(connect(&flags.connection)?)?;
    let listener = listen(&flags.observation.http_bind_address).await?;

    let mut header = Header::new(Origin::Recorded);
    header.flags = ControllerFlags::given(given);
    let create =
        |path: &std::path::PathBuf| Recorder::create(path, header).map_err(|error| cannot_record(path, &error));
    let recorder = flags.record.as_ref().map(create).transpose().map_err(Exit::Usage)?;
    if let Some(recorder) = &recorder {
        client = recorder.record(client);
    }

    let stop_requested = signals.stop_requested();
    logging::start(&flags.observation, client.env().metrics());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), controllers = plan.names().join(","), "starting");
    let mut manager = plan.install(Manager::new(client).debug(flags.observation.enable_debug));
    if let Some(election) = election {
        manager = manager.leader_election(election);
    }
    if let Some(listener) = listener {
        listener.local_addr().iter().for_each(|address| tracing::info!(%address, "serving health and metrics"));
        manager = manager.serve(listener);
    }
    manager.run(stop_requested).await.map_err(|failure| Exit::Failure(failure.to_string()))?;
    match recorder.zip(flags.record.as_ref()) {
        Some((recorder, path)) => recorder.finish().map_err(|error| Exit::Failure(cannot_record(path, &error))),
        None => Ok(()),
    }
}

fn connect(flags: &ConnectionFlags) -> Result<Client, Exit> {
    if flags.kube_api_qps.is_nan() || flags.kube_api_qps == 0.0 {
        return Err(Exit::flag("kube-api-qps", "it must be above zero, or negative for no limit"));
    }
    let mut options = ConfigOptions::default();
    (options.kubeconfig, options.context, options.master) =
        (flags.kubeconfig.clone(), flags.context.clone(), flags.master.clone());
    let config = Config::load(&options).map_err(|error| Exit::Usage(error.to_string()))?;
    let client = Client::new(&config).map_err(|error| Exit::Usage(error.to_string()))?;
    Ok(client.with_qps(flags.kube_api_qps, flags.kube_api_burst))
}

fn election(flags: &ElectionFlags) -> Result<Option<LeaderElection>, Exit> {
    let configure = || {
        LeaderElection::new(&flags.leader_elect_resource_namespace, &flags.leader_elect_resource_name)
            .timing(
                flags.leader_elect_lease_duration,
                flags.leader_elect_renew_deadline,
                flags.leader_elect_retry_period,
            )
            .map_err(|error| Exit::flag("leader-elect-{lease-duration,renew-deadline,retry-period}", error))
    };
    flags.leader_elect.then(configure).transpose()
}

async fn listen(address: &str) -> Result<Option<TcpListener>, Exit> {
    let bound = match address.strip_prefix(':') {
        _ if address == "0" => return Ok(None),
        // As in Go, no host means every address, of both families where the machine has both.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    bound
        .map(Some)
        .map_err(|error| Exit::flag("http-bind-address", format_args!("cannot listen on {address}: {error}")))
}

fn cannot_record(path: &std::path::Path, error: &std::io::Error) -> String {
    format!("--record: cannot write {}: {error}", path.display())
}
