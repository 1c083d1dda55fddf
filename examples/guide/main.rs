//! The scenes of the course in `docs/guide`. `make show SCENE=one-event` plays one.
//!
//! A scene runs a small controller against an API server in memory, on a clock that never waits. The run is recorded,
//! and then the recording is told line by line. Each chapter has a file here, with its controllers and its scenes.

mod backoff;
mod indexes;
mod leadership;
mod list_and_watch;
mod one_event;
mod queue;
mod stage;
mod stale_caches;
mod telling;
mod tombstones;

use std::{error::Error, fs, path::Path, pin::Pin, process::ExitCode};

use stage::Stage;

type Scene = fn(&mut Stage) -> Pin<Box<dyn Future<Output = ()> + '_>>;

const SCENES: [(&str, Scene); 18] = [
    ("one-event", |stage| Box::pin(one_event::one_event(stage))),
    ("always-writes", |stage| Box::pin(one_event::always_writes(stage))),
    ("broken-watch", |stage| Box::pin(list_and_watch::broken_watch(stage))),
    ("no-relist", |stage| Box::pin(list_and_watch::no_relist(stage))),
    ("index", |stage| Box::pin(indexes::index(stage))),
    ("own-map", |stage| Box::pin(indexes::own_map(stage))),
    ("missed-delete", |stage| Box::pin(tombstones::missed_delete(stage))),
    ("no-tombstones", |stage| Box::pin(tombstones::no_tombstones(stage))),
    ("burst", |stage| Box::pin(queue::burst(stage))),
    ("no-queue", |stage| Box::pin(queue::no_queue(stage))),
    ("retries", |stage| Box::pin(backoff::retries(stage))),
    ("retry-in-sync", |stage| Box::pin(backoff::retry_in_sync(stage))),
    ("own-write", |stage| Box::pin(stale_caches::own_write(stage))),
    ("watch-only", |stage| Box::pin(stale_caches::watch_only(stage))),
    ("conflict", |stage| Box::pin(stale_caches::conflict(stage))),
    ("blind-write", |stage| Box::pin(stale_caches::blind_write(stage))),
    ("takeover", |stage| Box::pin(leadership::takeover(stage))),
    ("no-election", |stage| Box::pin(leadership::no_election(stage))),
];

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let Some((name, scene)) = SCENES.iter().find(|(name, _)| *name == wanted) else {
        eprintln!("Run `make show SCENE=NAME`, with one of these names:");
        for (name, _) in SCENES {
            eprintln!("  {name}");
        }
        return Ok(ExitCode::from(2));
    };
    let mut stage = Stage::new();
    scene(&mut stage).await;
    let run = stage.finish().await;
    let told = telling::tell(&run)?;
    print!("{}", told.text);

    let folder = Path::new("target/guide");
    fs::create_dir_all(folder)?;
    for (process, page) in run.processes.iter().zip(told.pages) {
        let file = if run.processes.len() == 1 { name.to_string() } else { format!("{name}-{}", process.name) };
        let path = folder.join(file);
        fs::write(path.with_extension("jsonl"), &process.recording)?;
        fs::write(path.with_extension("html"), page)?;
        eprintln!("Saved the recording as {0}.jsonl, and a page to step through as {0}.html", path.display());
    }
    Ok(ExitCode::SUCCESS)
}
