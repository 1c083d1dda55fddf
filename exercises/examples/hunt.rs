//! Runs the simulation on the controller of the last exercise. `make learn` starts this.

#[path = "../yours/hunt.rs"]
mod controller;
#[path = "../src/hunt.rs"]
mod hunt;

use std::{panic, process::ExitCode};

fn main() -> ExitCode {
    // The simulation tells its story in a panic. It is printed below, without the noise of a backtrace.
    panic::set_hook(Box::new(|_| {}));
    match hunt::judge() {
        Ok(()) => ExitCode::SUCCESS,
        Err(story) => {
            println!("{story}");
            ExitCode::FAILURE
        }
    }
}
