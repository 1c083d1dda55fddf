//! Running against a cluster.

use clap::{ArgMatches, Args, FromArgMatches};
use tokio::net::TcpListener;

use super::{
    cli::{ConnectionFlags, ContentType, ElectionFlags, RunFlags},
    exit::Exit,
    given, logging,
    program::Program,
    signals::Signals,
};
use crate::{
    client::{Client, Config, ConfigOptions},
    manager::{Duty, LeaderElection},
    recording::{Header, Origin, Recorder},
};

pub fn run<Flags: Args>(program: &Program<Flags>, matches: &ArgMatches) -> Result<(), Exit> {
    let cannot_start = |error| Exit::Failure(format!("cannot start: {error}"));
    let signals = Signals::watch().map_err(cannot_start)?;
    // One thread is enough for work that waits on a server.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let outcome = runtime.block_on(run_controllers(program, matches, &signals));
    // Dropping it would wait for name lookups that are under way.
    runtime.shutdown_background();
    outcome
}

async fn run_controllers<Flags: Args>(
    program: &Program<Flags>,
    matches: &ArgMatches,
    signals: &Signals,
) -> Result<(), Exit> {
    given::check_secret::<Flags>(&program.secret_flags)?;
    let flags = RunFlags::from_arg_matches(matches).map_err(Exit::usage)?;
    let own_flags = Flags::from_arg_matches(matches).map_err(Exit::usage)?;
    let (controllers, duties): (Vec<_>, Vec<_>) = program.check(&own_flags)?.into_iter().unzip();
    let controllers = controllers.join(",");
    if flags.election.shards.is_some() && !flags.election.leader_elect {
        return Err(Exit::flag("shards", "it needs --leader-elect"));
    } else if flags.election.shards.is_some() && !duties.contains(&Duty::ByShard) {
        return Err(Exit::flag("shards", format_args!("none of the controllers can be sharded: {controllers}")));
    }
    // Bad timings are reported even where there is no cluster to connect to.
    election(&flags.election, "default")?;
    let mut client = logging::before_the_start(&flags.observation, &program.crates, || {
        let client = connect(&flags.connection)?;
        program.connect.iter().try_fold(client, |client, connect| connect(&own_flags, client)).map_err(Exit::usage)
    })?;
    let election = election(&flags.election, client.default_namespace())?;
    let listener = listen(&flags.observation.http_bind_address).await?;

    let mut header = Header::new(Origin::Recorded);
    header.flags = given::as_arguments::<Flags>(matches, &program.secret_flags);
    let create =
        |path: &std::path::PathBuf| Recorder::create(path, header).map_err(|error| cannot_record(path, &error));
    let recorder = flags.record.as_ref().map(create).transpose().map_err(Exit::Usage)?;
    // Before the recorder's first write, whose failure is logged.
    logging::start(&flags.observation, &program.crates, client.env().metrics());
    if let Some(recorder) = &recorder {
        client = recorder.record(client);
    }

    let stop_requested = signals.stop_requested();
    tracing::info!(version = program.version, controllers, "starting");
    if duties.is_empty() {
        tracing::warn!("no controller was added, so this process does nothing");
    }
    let mut manager = program.manager(&own_flags, &client);
    if matches.value_source("enable_debug") == Some(clap::parser::ValueSource::CommandLine) {
        manager = manager.debug(flags.observation.enable_debug);
    }
    if let Some(election) = election {
        manager = match flags.election.shards {
            Some(shards) => manager.sharded_election(election, shards),
            None => manager.leader_election(election),
        };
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
    (options.kubeconfig, options.context, options.master) = (
        flags.kubeconfig.clone().filter(|path| !path.is_empty()).map(Into::into),
        flags.context.clone(),
        flags.master.clone(),
    );
    let config = Config::load(&options).map_err(Exit::usage)?;
    let client = Client::new(&config).map_err(Exit::usage)?;
    let client = client.with_protobuf(flags.kube_api_content_type == ContentType::Protobuf);
    Ok(client.with_qps(flags.kube_api_qps, flags.kube_api_burst))
}

fn election(flags: &ElectionFlags, default_namespace: &str) -> Result<Option<LeaderElection>, Exit> {
    let configure = || {
        let namespace = flags.leader_elect_resource_namespace.as_deref().unwrap_or(default_namespace);
        LeaderElection::new(namespace, flags.leader_elect_resource_name.as_deref().unwrap_or_default())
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
        Some(port) => match listen_in_both_families(port) {
            Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {
                TcpListener::bind(format!("0.0.0.0:{port}")).await
            }
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    bound
        .map(Some)
        .map_err(|error| Exit::flag("http-bind-address", format_args!("cannot listen on {address}: {error}")))
}

/// A machine may be set up to keep IPv4 off an IPv6 socket, unless the socket says otherwise.
fn listen_in_both_families(port: &str) -> std::io::Result<TcpListener> {
    let socket = tokio::net::TcpSocket::new_v6()?;
    socket2::SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(format!("[::]:{port}").parse().map_err(std::io::Error::other)?)?;
    socket.listen(128)
}

fn cannot_record(path: &std::path::Path, error: &std::io::Error) -> String {
    format!("--record: cannot write {}: {error}", path.display())
}
