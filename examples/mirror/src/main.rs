//! The `mirror` operator. Try `mirror --help`.

use kubeloop::app::App;
use mirror::{Flags, controller, resource};

fn main() -> std::process::ExitCode {
    App::new(controller::NAME, |flags: &Flags, manager| Ok(controller::install(flags, manager)))
        .about(env!("CARGO_PKG_DESCRIPTION"), env!("CARGO_PKG_VERSION"))
        .crd(resource::definition())
        .connect(Flags::connect)
        .run()
}
