//! Runs the tasks of one process in turns, so that a run can be written down and repeated exactly.
//!
//! Tasks that only talk to each other do the same in every run. Runs differ in what comes from outside, and when: a
//! reply, a frame, a timer. On tokio, such an input can arrive while the last one is still having its effect.
//!
//! Here each input has a *turn* of its own. It is let in only when no task has anything to do, and the tasks then run
//! until that is so again. The order of the turns is all there is to know about a run.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::time_slice::timed;

thread_local! {
    /// The turns in which this thread is working.
    static INSIDE: RefCell<Option<Turns>> = const { RefCell::new(None) };
}

/// How many tasks are alive: on tokio, and in the turns that the caller runs in.
pub fn live_tasks() -> usize {
    let in_turns = INSIDE.with_borrow(|turns| turns.as_ref().map_or(0, |turns| turns.0.lock().tasks.len()));
    in_turns + tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// Starts a task: in the turns that the caller runs in, and otherwise on tokio.
pub fn spawn(name: &str, task: impl Future<Output = ()> + Send + 'static) {
    match INSIDE.with_borrow(Clone::clone) {
        Some(turns) => turns.add(name, task.boxed()),
        None => _ = tokio::spawn(timed(task)),
    }
}

/// Waits for an input that the caller will account for, or that does not matter to a replay. `input` makes progress
/// only in turns of its own, and raises no alarm. Outside of any turns, this is just `input`.
pub async fn own_turn<T>(input: impl Future<Output = T>) -> T {
    let mut input = pin!(input);
    let Some(ticket) = INSIDE.with_borrow(|turns| turns.as_ref()?.issue_ticket()) else { return input.await };
    let waker = Waker::from(ticket.clone());
    poll_fn(|context| {
        let Some(turns) = ticket.is_called(context.waker()) else { return Poll::Pending };
        // To an `own_turn` within `input`, this turn is its own as well.
        let running = turns.0.lock().running.take();
        let step = input.as_mut().poll(&mut Context::from_waker(&waker));
        turns.0.lock().running = running;
        step
    })
    .await
}

/// What to do about an *alarm*: something outside wakes a task, and is not within [`own_turn`]. Mostly it is a timer.
pub enum OnAlarm {
    /// Give it a turn, and first tell this function the task's name.
    Report(Arc<dyn Fn(&str) + Send + Sync>),
    /// Let the task sleep on, until someone calls [`Turns::wake`].
    #[cfg(feature = "replay")]
    Withhold,
}

/// The tasks of one process. Clones are the same.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<Schedule>>);

struct Schedule {
    on_alarm: OnAlarm,
    /// By name: the name that it was spawned with, and how many of that name came before.
    tasks: BTreeMap<Arc<str>, Scheduled>,
    spawned: BTreeMap<String, u64>,
    /// The tasks that have something to do in this turn.
    ready: VecDeque<Arc<str>>,
    running: Option<Arc<str>>,
    /// The inputs that wait for a turn.
    waiting: VecDeque<Input>,
    turn: u64,
    host: Option<Waker>,
}

struct Scheduled {
    /// `None` while it runs.
    future: Option<BoxFuture<'static, ()>>,
    waker: Waker,
    is_ready: bool,
    has_alarm: bool,
}

enum Input {
    Alarm(Arc<str>),
    Ticket(Arc<Ticket>),
}

/// The place in line of one [`own_turn`]. Waking it joins the line.
struct Ticket {
    schedule: Weak<Mutex<Schedule>>,
    task: Arc<str>,
    state: Mutex<TicketState>,
}

#[derive(Default)]
struct TicketState {
    is_in_line: bool,
    called_in_turn: Option<u64>,
    holder: Option<Waker>,
}

struct TaskWaker {
    schedule: Weak<Mutex<Schedule>>,
    task: Arc<str>,
}

impl Turns {
    pub fn new(on_alarm: OnAlarm) -> Self {
        let (tasks, spawned, ready, running, waiting, host) = Default::default();
        Self(Arc::new(Mutex::new(Schedule { on_alarm, tasks, spawned, ready, running, waiting, turn: 0, host })))
    }

    /// Runs `main`, and the tasks that it [spawns](spawn), which end with it.
    pub async fn host<T>(&self, main: impl Future<Output = T>) -> T {
        let (_end_tasks, mut main) = (EndTasks(self), pin!(main));
        let take_a_turn = |context: &mut Context<'_>| {
            self.0.lock().host = Some(context.waker().clone());
            let outcome = main.as_mut().poll(context);
            if outcome.is_pending() {
                if self.0.lock().ready.is_empty() {
                    self.let_next_input_in();
                }
                while self.run_next_task() {}
                // Between two turns, tokio gets on with its sockets and timers.
                if !self.0.lock().waiting.is_empty() {
                    context.waker().wake_by_ref();
                }
            }
            outcome
        };
        let mut take_a_turn = take_a_turn;
        // tokio would otherwise interrupt a long turn, at a point that no recording knows.
        tokio::task::coop::unconstrained(poll_fn(|context| self.act(|| take_a_turn(context)))).await
    }

    /// Does something as part of a turn: the tasks that it wakes or spawns run next, with no alarm.
    pub fn act<T>(&self, action: impl FnOnce() -> T) -> T {
        let _restore = Restore(INSIDE.replace(Some(self.clone())));
        action()
    }

    /// How many tasks have not ended.
    #[cfg(feature = "testing")]
    pub fn task_count(&self) -> usize {
        self.0.lock().tasks.len()
    }

    fn add(&self, name: &str, future: BoxFuture<'static, ()>) {
        let mut schedule = self.0.lock();
        let count = schedule.spawned.entry(name.to_owned()).or_default();
        *count += 1;
        let task: Arc<str> = format!("{name} #{count}").into();
        let waker = Waker::from(Arc::new(TaskWaker { schedule: Arc::downgrade(&self.0), task: task.clone() }));
        schedule
            .tasks
            .insert(task.clone(), Scheduled { future: Some(future), waker, is_ready: false, has_alarm: false });
        schedule.make_ready(&task);
    }

    fn issue_ticket(&self) -> Option<Arc<Ticket>> {
        let task = self.0.lock().running.clone()?;
        let ticket = Arc::new(Ticket { schedule: Arc::downgrade(&self.0), task, state: Mutex::default() });
        ticket.wake_by_ref();
        Some(ticket)
    }

    fn let_next_input_in(&self) {
        let mut schedule = self.0.lock();
        schedule.turn += 1;
        match schedule.waiting.pop_front() {
            Some(Input::Alarm(task)) if schedule.must_report_alarm(&task) => schedule.make_ready(&task),
            // The task would notice its timer in the ticket's turn. Each gets its own.
            Some(Input::Ticket(ticket)) if schedule.must_report_alarm(&ticket.task) => {
                schedule.make_ready(&ticket.task);
                schedule.waiting.push_front(Input::Ticket(ticket));
            }
            Some(Input::Ticket(ticket)) => {
                let turn = schedule.turn;
                drop(schedule);
                ticket.call(turn);
            }
            Some(Input::Alarm(_)) | None => {}
        }
    }

    /// False if none is ready.
    fn run_next_task(&self) -> bool {
        let mut schedule = self.0.lock();
        let Some(name) = schedule.ready.pop_front() else { return false };
        let report = match &schedule.on_alarm {
            OnAlarm::Report(report) => schedule.must_report_alarm(&name).then(|| report.clone()),
            #[cfg(feature = "replay")]
            OnAlarm::Withhold => None,
        };
        let Some(task) = schedule.tasks.get_mut(&name) else { return true };
        (task.is_ready, task.has_alarm) = (false, false);
        let (Some(mut future), waker) = (task.future.take(), task.waker.clone()) else { return true };
        schedule.running = Some(name.clone());
        drop(schedule);

        report.iter().for_each(|report| report(&name));
        let unfinished = future.poll_unpin(&mut Context::from_waker(&waker)).is_pending().then_some(future);
        let mut schedule = self.0.lock();
        schedule.running = None;
        match schedule.tasks.get_mut(&name) {
            Some(task) if unfinished.is_some() => task.future = unfinished,
            _ => _ = schedule.tasks.remove(&name),
        }
        true
    }
}

#[cfg(feature = "replay")]
impl Turns {
    pub fn has_alarm(&self, task: &str) -> bool {
        self.0.lock().tasks.get(task).is_some_and(|task| task.has_alarm)
    }

    /// Gives a task a turn, if there is one of that name.
    pub fn wake(&self, task: &str) {
        self.0.lock().make_ready(&task.into());
    }

    /// Gives a turn to all tasks whose alarms were withheld.
    pub fn wake_all_with_alarms(&self) {
        let mut schedule = self.0.lock();
        let alarmed =
            Vec::from_iter(schedule.tasks.iter().filter(|(_, task)| task.has_alarm).map(|(name, _)| name.clone()));
        alarmed.iter().for_each(|task| schedule.make_ready(task));
    }
}

impl Schedule {
    fn must_report_alarm(&self, task: &str) -> bool {
        matches!(self.on_alarm, OnAlarm::Report(_)) && self.tasks.get(task).is_some_and(|task| task.has_alarm)
    }

    fn make_ready(&mut self, name: &Arc<str>) {
        if let Some(task) = self.tasks.get_mut(name)
            && !std::mem::replace(&mut task.is_ready, true)
        {
            self.ready.push_back(name.clone());
            self.wake_host();
        }
    }

    fn wake_host(&mut self) {
        // The host leaves its waker again each time that it runs.
        if let Some(host) = self.host.take() {
            host.wake();
        }
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Some(schedule) = self.schedule.upgrade() else { return };
        let is_ours =
            |turns: &RefCell<Option<Turns>>| turns.borrow().as_ref().is_some_and(|it| Arc::ptr_eq(&it.0, &schedule));
        let is_from_inside = INSIDE.try_with(is_ours).unwrap_or(false);
        let mut schedule = schedule.lock();
        if is_from_inside {
            schedule.make_ready(&self.task);
        } else if let Some(task) = schedule.tasks.get_mut(&self.task) {
            task.has_alarm = true;
            schedule.waiting.push_back(Input::Alarm(self.task.clone()));
            schedule.wake_host();
        }
    }
}

impl Ticket {
    fn call(&self, turn: u64) {
        let mut state = self.state.lock();
        (state.is_in_line, state.called_in_turn) = (false, Some(turn));
        let holder = state.holder.take();
        drop(state);
        holder.into_iter().for_each(Waker::wake);
    }

    /// The turns, if the present one is this ticket's. If the holder missed its turn, it joins the line again.
    fn is_called(self: &Arc<Self>, holder: &Waker) -> Option<Turns> {
        let turns = Turns(self.schedule.upgrade()?);
        let mut state = self.state.lock();
        state.holder = Some(holder.clone());
        let called_in_turn = state.called_in_turn.take()?;
        drop(state);
        if called_in_turn == turns.0.lock().turn {
            return Some(turns);
        }
        self.wake_by_ref();
        None
    }
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let was_in_line = std::mem::replace(&mut self.state.lock().is_in_line, true);
        if let Some(schedule) = self.schedule.upgrade().filter(|_| !was_in_line) {
            let mut schedule = schedule.lock();
            schedule.waiting.push_back(Input::Ticket(self));
            schedule.wake_host();
        }
    }
}

struct Restore(Option<Turns>);

impl Drop for Restore {
    fn drop(&mut self) {
        INSIDE.set(self.0.take());
    }
}

struct EndTasks<'a>(&'a Turns);

impl Drop for EndTasks<'_> {
    fn drop(&mut self) {
        // They are dropped without the lock, since that wakes others.
        let tasks = std::mem::take(&mut self.0.0.lock().tasks);
        drop(tasks);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{sync::mpsc::unbounded_channel, time::sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_input_has_its_whole_effect_before_the_next_comes_in_and_only_alarms_are_reported() {
        let story = Arc::new(Mutex::new(Vec::new()));
        let tell = {
            let story = story.clone();
            move |what: &str| story.lock().push(what.to_owned())
        };
        let turns = Turns::new(OnAlarm::Report(Arc::new(tell.clone())));
        let main = async {
            let (send, mut received) = unbounded_channel();
            let (second, also_send) = (Duration::from_secs(1), send.clone());
            spawn("timer", async move {
                sleep(second).await;
                _ = send.send("heard the timer");
            });
            spawn("reply", async move {
                own_turn(sleep(second)).await;
                _ = also_send.send("heard the reply");
            });
            spawn("listener", async move {
                while let Some(what) = received.recv().await {
                    tell(what);
                }
            });
            sleep(2 * second).await;
        };
        turns.host(main).await;
        let story = story.lock().join(", ");
        let either_order = ["timer #1, heard the timer, heard the reply", "heard the reply, timer #1, heard the timer"];
        assert!(either_order.contains(&&*story), "{story}");
    }
}
