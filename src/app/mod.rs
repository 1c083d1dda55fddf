//! A whole program around your controllers: flags, logging, signals, election, probes, recording and replay.
//!
//! `controller-manager` is written on it. `docs/operations.md` describes the flags and the endpoints.

mod cli;
mod exit;
mod flag_syntax;
mod given;
mod live;
mod log_writer;
mod logging;
mod offline;
mod program;
mod rbac;
mod signals;

use std::{
    ffi::{OsStr, OsString},
    process::ExitCode,
};

use clap::{Args, FromArgMatches, Subcommand as _};
use cli::{Command, RunFlags};
use exit::{Exit, print};
pub use flag_syntax::{BoolFlag, parse_duration, parse_name};
use program::Program;

use crate::{client::Client, controllers::SyncError, manager::Manager, server::MemoryServer};

/// A program's `main`. `Flags` are its own, beside the standard ones. They cannot have subcommands.
///
/// ```no_run
/// use kubeloop::{app::App, prelude::*};
///
/// #[derive(Clone, clap::Args)]
/// struct Flags {
///     /// What to say
///     #[arg(long, default_value = "hello")]
///     greeting: String,
/// }
///
/// # async fn greet(_: Context, _: Flags) -> Result<(), SyncError> { Ok(()) }
/// fn main() -> std::process::ExitCode {
///     App::new("greeter", |flags: &Flags, manager: Manager| {
///         let flags = flags.clone();
///         Ok(manager.controller("greeter", |context| greet(context, flags)))
///     })
///     .run()
/// }
/// ```
#[must_use = "an app does nothing until it is run"]
pub struct App<Flags>(Program<Flags>);

/// For a program that has no flags of its own.
#[derive(Clone, Copy, Debug, Default, Args)]
pub struct NoFlags;

impl<Flags: Args + Sync> App<Flags> {
    /// `install` adds the controllers. It is first tried on a manager that never runs, and an error of its own is one
    /// of usage. It may start tasks and timers, but no I/O, which a replay lacks. In a live run, the tasks of both calls
    /// go on. `name` is also that of the Lease.
    /// The election comes from the flags, so `install` must not set one.
    ///
    /// The log has `info!` and `debug!` from kubeloop, from the crates of `install` and `Flags`, and from the crate that
    /// is called `name`. From any other it has only warnings and errors, unless you set up a subscriber yourself first.
    /// `-v` and `--logging-format` then do nothing.
    pub fn new<I>(name: &'static str, install: I) -> Self
    where
        I: Fn(&Flags, Manager) -> Result<Manager, SyncError> + Send + Sync + 'static,
    {
        let crates = [std::any::type_name::<I>(), std::any::type_name::<Flags>(), name];
        let crates = crates.map(|path| path.split("::").next().unwrap_or_default().replace('-', "_"));
        Self(Program::new(name, Box::new(install), crates.into()))
    }

    /// For `--help`, `--version` and the first line of the log. `#[command(about, version)]` on `Flags` does nothing.
    pub fn about(mut self, about: &'static str, version: &'static str) -> Self {
        (self.0.about, self.0.version) = (about, Some(version));
        self
    }

    /// Where the Lease is unless the flags say otherwise. The default is its name in the client's namespace.
    pub fn lease(mut self, namespace: &'static str, name: &'static str) -> Self {
        (self.0.lease_namespace, self.0.lease_name) = (Some(namespace), name);
        self
    }

    /// Adds [back ends](Client::with_backend) or [other clusters](Client::with_cluster) to the client. It is not called
    /// offline, so a replay needs no credentials. Whatever must hold offline too, such as a dry run, belongs in the
    /// controller's set-up. Several calls add up.
    pub fn connect(
        mut self,
        connect: impl Fn(&Flags, Client) -> Result<Client, SyncError> + Send + Sync + 'static,
    ) -> Self {
        self.0.connect.push(Box::new(connect));
        self
    }

    /// Sets up the server of the subcommand `drive`: with [stand-ins](MemoryServer::serve_backend) for back ends, say.
    pub fn stand_ins(mut self, set_up: impl Fn(&MemoryServer) + Send + Sync + 'static) -> Self {
        self.0.stand_ins.push(std::sync::Arc::new(set_up));
        self
    }

    /// Lets the subcommand `crds` print this definition, and `drive` serve it. Give one for each resource.
    #[cfg(feature = "crd")]
    pub fn crd(mut self, crd: crate::operator::Crd) -> Self {
        self.0.definitions.push(crd.into_json());
        self
    }

    /// Keeps the value of `--FLAG` out of recordings, which hold all of the program's other flags. Give its name without
    /// the dashes. If there is no such flag, the program refuses to start.
    ///
    /// A replay gets `redacted` as its value. If the flag does not take that, run `replay FILE -- FLAGS`.
    pub fn secret_flag(mut self, flag: &'static str) -> Self {
        self.0.secret_flags.push(flag);
        self
    }

    /// Adds the subcommand `demo`, which replays and narrates this recording.
    pub fn demo(mut self, recording: &'static [u8]) -> Self {
        self.0.demo = Some(recording);
        self
    }

    /// Reads the command line, and does what it says. Call it outside any tokio runtime.
    /// A positional value that is spelled like a subcommand, even a hidden one such as `demo`, goes after `--`.
    ///
    /// The status is 0 after SIGTERM or SIGINT, 2 for bad usage or configuration, and 1 for any other failure.
    ///
    /// A live run sets a panic hook, which logs the first panic of each place in the code, with a backtrace if
    /// `RUST_BACKTRACE` asks for one. It then calls the program's own hook, if that has its own `tracing` subscriber too.
    pub fn run(self) -> ExitCode {
        let arguments = Vec::from_iter(std::env::args_os());
        let command = self.command();
        let matches = command.clone().get_matches_from(&arguments);
        let outcome = match matches.subcommand() {
            Some((name, _)) if !Command::has_subcommand(name) => {
                Err(Exit::usage("App::new: `Flags` cannot have subcommands; use a flag"))
            }
            Some(_) => self.run_subcommand(Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())),
            None => {
                refuse_a_late_subcommand(&command, &matches, &arguments).and_then(|()| live::run(&self.0, &matches))
            }
        };
        exit::status_of(outcome)
    }

    fn run_subcommand(&self, command: Command) -> Result<(), Exit> {
        let program = &self.0;
        if matches!(command, Command::Drive { .. } | Command::Crds) {
            program.check_definitions()?;
        }
        match command {
            Command::Replay { file, output, flags } => offline::replay(program, &file, &output, &flags),
            Command::Demo { output } => offline::demo(program, &output),
            Command::Drive { files, flags } => offline::drive(program, &files, &flags),
            Command::Rbac(options) => print(&rbac::manifests(program.name, &options)?),
            Command::Crds if program.definitions.is_empty() => Err(Exit::usage("this program has no definitions")),
            Command::Crds => print(&exit::as_yaml(&program.definitions)?),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut self.command(), program.name, &mut script);
                // For bash, clap_complete spells a hyphen in the name in two ways. No subcommand would find its flags.
                let [wrong, right] = ["__subcmd__", "__"].map(|hyphen| program.name.replace('-', hyphen));
                print(&String::from_utf8_lossy(&script).replace(&wrong, &right))
            }
        }
    }

    fn command(&self) -> clap::Command {
        let program = &self.0;
        // A program's name may have what an object's may not. clap keeps a default for good.
        let lease_name = program.lease_name.to_lowercase().replace('_', "-").leak();
        // A subcommand would take a global flag, and do nothing with it.
        let own = Flags::augment_args(clap::Command::new(program.name)).mut_args(|flag| flag.global(false));
        let command = RunFlags::augment_args(own.next_help_heading(None));
        let command =
            Command::augment_subcommands(command).args_conflicts_with_subcommands(true).args_override_self(true);
        command
            .subcommand_negates_reqs(true)
            .about(program.about)
            .long_about(None)
            .version(program.version)
            .mut_arg("leader_elect_resource_name", |flag| flag.default_value(&*lease_name))
            .mut_arg("leader_elect_resource_namespace", |flag| match program.lease_namespace {
                Some(namespace) => flag.default_value(namespace),
                None => {
                    flag.help("Namespace of the Lease [default: the Pod's own, or that of the kubeconfig's context]")
                }
            })
            .mut_subcommand("demo", |demo| demo.hide(program.demo.is_none()))
            .mut_subcommand("crds", |crds| crds.hide(program.definitions.is_empty()))
    }
}

/// After a flag, clap takes `replay` for a positional argument or for one more value, if the program has room for one.
/// It would then run on a cluster.
fn refuse_a_late_subcommand(
    command: &clap::Command,
    matches: &clap::ArgMatches,
    arguments: &[OsString],
) -> Result<(), Exit> {
    let stands_alone = |word: &&OsStr| arguments.iter().skip(1).take_while(|it| *it != "--").any(|it| it == word);
    // clap adds `help` only when it parses.
    let is_a_subcommand =
        |word: &&OsStr| *word == "help" || command.find_subcommand(word).is_some_and(|it| !it.is_hide_set());
    let takes_more = |it: &&clap::Arg| {
        it.is_positional() || it.get_num_args().is_some_and(|count| count.max_values() > count.min_values().max(1))
    };
    for argument in command.get_arguments().filter(takes_more) {
        let id = argument.get_id().as_str();
        let is_typed = matches.value_source(id) == Some(clap::parser::ValueSource::CommandLine);
        for values in matches.get_raw_occurrences(id).filter(|_| is_typed).into_iter().flatten() {
            let mut words = values.skip(usize::from(!argument.is_positional())).filter(stands_alone);
            if let Some(found) = words.find(is_a_subcommand).map(OsStr::display) {
                return Err(Exit::usage(format_args!(
                    "put `{found}` before any flag; if it is a value, put it after `=` or `--`"
                )));
            }
        }
    }
    Ok(())
}

crate::runtime::opaque_debug!(App<Flags>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subcommand_after_a_flag_does_not_start_a_live_run() {
        #[derive(Args)]
        struct Flags {
            namespaces: Vec<String>,
            #[arg(long, num_args = 1..)]
            zones: Vec<String>,
            #[arg(long, value_delimiter = ',')]
            teams: Vec<String>,
        }
        let command = App::new("p", |_: &Flags, manager| Ok(manager)).command();
        for (line, is_refused) in [
            ("p -v=4 replay run.jsonl", true),
            ("p -v=4 replay run.jsonl -- --dry-run", true),
            ("p --zones a replay run.jsonl", true),
            ("p -v=4 help", true),
            ("p -v=4 shop", false),
            ("p -v=4 -- replay", false),
            ("p --zones replay", false),
            ("p --teams=a,rbac --zones rbac", false),
        ] {
            let arguments = Vec::from_iter(line.split(' ').map(OsString::from));
            let matches = command.clone().get_matches_from(&arguments);
            assert_eq!(refuse_a_late_subcommand(&command, &matches, &arguments).is_err(), is_refused, "{line}");
        }
    }
}
