//! Tries every schedule in which threads are interrupted at most a few times.

use shuttle::{
    Config, Runner,
    scheduler::{Schedule, Scheduler, Task, TaskId},
};

/// Runs `test` once for each schedule in which a thread that could go on is interrupted at most `bound` times.
pub fn for_each_schedule(bound: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    let scheduler = DepthFirst { bound, choices: Vec::new(), step: 0, interruptions: 0, has_begun: false };
    let count = Runner::new(scheduler, config).run(test);
    println!("{count} schedules");
    assert!(count > 100, "the threads hardly met");
}

struct DepthFirst {
    bound: usize,
    /// What is chosen at each step of the present schedule.
    choices: Vec<Choice>,
    step: usize,
    interruptions: usize,
    has_begun: bool,
}

struct Choice {
    taken: usize,
    out_of: usize,
}

impl Scheduler for DepthFirst {
    /// The next schedule is the last one, up to its last step at which there is something else to try.
    fn new_execution(&mut self) -> Option<Schedule> {
        if self.has_begun {
            while self.choices.pop_if(|choice| choice.taken + 1 == choice.out_of).is_some() {}
            self.choices.last_mut()?.taken += 1;
        }
        (self.has_begun, self.step, self.interruptions) = (true, 0, 0);
        Some(Schedule::new(0))
    }

    fn next_task(&mut self, runnable: &[&Task], current: Option<TaskId>, _: bool) -> Option<TaskId> {
        let mut options: Vec<_> = runnable.iter().map(|task| task.id()).collect();
        let going_on = current.filter(|current| options.contains(current));
        if let Some(current) = going_on
            && self.interruptions == self.bound
        {
            options = vec![current];
        }
        if self.step == self.choices.len() {
            self.choices.push(Choice { taken: 0, out_of: options.len() });
        }
        let choice = &self.choices[self.step];
        assert_eq!(choice.out_of, options.len(), "the test does not repeat");
        let next = options[choice.taken];
        self.step += 1;
        if going_on.is_some_and(|current| current != next) {
            self.interruptions += 1;
        }
        Some(next)
    }

    fn next_u64(&mut self) -> u64 {
        0
    }
}
