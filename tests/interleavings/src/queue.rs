//! A wake-up that is lost leaves every thread waiting, which shuttle reports as a deadlock.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
};

use kubeloop::workqueue::WorkQueue;
use shuttle::{future::block_on, thread};

use crate::schedules::for_each_schedule;

const INTERRUPTIONS: usize = 3;

/// The object behind one key.
#[derive(Default)]
struct Thing {
    version: AtomicU32,
    is_in_a_sync: AtomicBool,
}

/// Starts two workers, which call `sync` with the key and the version that it has.
fn start_workers(
    queue: &WorkQueue<usize>,
    things: &Arc<[Thing; 2]>,
    sync: impl Fn(usize, u32) + Clone + Send + 'static,
) -> [thread::JoinHandle<()>; 2] {
    [(); 2].map(|()| {
        let (queue, things, sync) = (queue.clone(), things.clone(), sync.clone());
        thread::spawn(move || {
            while let Some(item) = block_on(queue.get()) {
                let thing = &things[*item.key()];
                assert!(!thing.is_in_a_sync.swap(true, SeqCst), "two workers have one key");
                let version = thing.version.load(SeqCst);
                // Takes the lock, so that others can run in the middle of the sync.
                _ = queue.len();
                sync(*item.key(), version);
                thing.is_in_a_sync.store(false, SeqCst);
            }
        })
    })
}

#[test]
fn no_key_runs_twice_at_once_and_no_change_is_lost() {
    for_each_schedule(INTERRUPTIONS, || {
        let (queue, things) = (WorkQueue::new(), Arc::<[Thing; 2]>::default());
        let (stopper, unseen) = (queue.clone(), Arc::new([AtomicBool::new(true), AtomicBool::new(true)]));
        // Only workers that have seen the last version of both things end the run.
        let workers = start_workers(&queue, &things, move |key, version| {
            if version == [2, 1][key] {
                unseen[key].store(false, SeqCst);
            }
            if !unseen.iter().any(|is_unseen| is_unseen.load(SeqCst)) {
                stopper.shut_down();
            }
        });
        for key in [0, 1, 0] {
            things[key].version.fetch_add(1, SeqCst);
            queue.add(key);
        }
        for worker in workers {
            worker.join().unwrap();
        }
    });
}

#[test]
fn a_drain_waits_for_running_syncs_and_ready_keys_are_still_handed_out() {
    for_each_schedule(INTERRUPTIONS, || {
        let (queue, things) = (WorkQueue::new(), Arc::<[Thing; 2]>::default());
        let syncs = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
        let counted = syncs.clone();
        let workers = start_workers(&queue, &things, move |key, _| _ = counted[key].fetch_add(1, SeqCst));
        queue.add(0);
        queue.add(1);
        let were_running = [0, 1].map(|key| things[key].is_in_a_sync.load(SeqCst));

        block_on(queue.shut_down_with_drain());
        for key in [0, 1] {
            assert!(!were_running[key] || syncs[key].load(SeqCst) == 1, "the drain did not wait");
        }
        for worker in workers {
            worker.join().unwrap();
        }
        assert_eq!([0, 1].map(|key| syncs[key].load(SeqCst)), [1, 1]);
    });
}
