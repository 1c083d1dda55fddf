//! Finds the step at which the exercises and client-go part ways.

use std::{
    cell::RefCell,
    fmt, panic,
    sync::{
        Once,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use super::{NewSubject, script::Step};

/// A step takes microseconds. One that takes this long is in an endless loop.
const PATIENCE: Duration = Duration::from_secs(10);
/// Code that depends on the order of a `HashMap` is right now and then by luck, so each script runs this often.
const TRIES: usize = 20;

/// A script, up to the first step that is answered otherwise than client-go answers it.
#[derive(Debug)]
pub struct Difference {
    agreed: Vec<Step>,
    step: Step,
    yours: Answer,
}

#[derive(Debug)]
enum Answer {
    Lines(Vec<String>),
    Panic(String),
    Endless,
}

/// Of the scripts that differ, the shortest. One that can say why goes before one that cannot.
pub fn clearest_difference(scripts: &[Vec<Step>], new_subject: NewSubject) -> Option<Difference> {
    let mut differences = Vec::new();
    for script in scripts {
        let Some(difference) = (0..TRIES).find_map(|_| first_difference(script, new_subject)) else { continue };
        // That thread cannot be stopped, so start no more like it.
        if matches!(difference.yours, Answer::Endless) {
            return Some(difference);
        }
        differences.push(difference);
    }
    differences.into_iter().min_by_key(|difference| (difference.step.why.is_empty(), difference.agreed.len()))
}

fn first_difference(script: &[Step], new_subject: NewSubject) -> Option<Difference> {
    // The script gets a thread of its own, so that the judge outlives a panic or an endless loop.
    let (tell, answers) = mpsc::channel();
    let lines = Vec::from_iter(script.iter().map(|step| step.line));
    thread::spawn(move || {
        send_panics_to(tell.clone());
        let mut subject = new_subject();
        for line in lines {
            let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
            if tell.send(Answer::Lines(subject.step(verb, rest))).is_err() {
                break;
            }
        }
    });
    for (position, step) in script.iter().enumerate() {
        let yours = match answers.recv_timeout(PATIENCE) {
            Ok(Answer::Lines(lines)) if lines == step.client_go => continue,
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => Answer::Endless,
            Err(RecvTimeoutError::Disconnected) => Answer::Panic("a panic".to_owned()),
        };
        return Some(Difference { agreed: script[..position].to_vec(), step: step.clone(), yours });
    }
    None
}

/// From now on, a panic on this thread is not printed. It becomes the answer to the step that caused it.
fn send_panics_to(answers: Sender<Answer>) {
    thread_local!(static ANSWERS: RefCell<Option<Sender<Answer>>> = const { RefCell::new(None) });
    static HOOK: Once = Once::new();

    ANSWERS.set(Some(answers));
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match ANSWERS.take() {
            Some(answers) => _ = answers.send(Answer::Panic(describe(panic))),
            None => print(panic),
        }));
    });
}

fn describe(panic: &panic::PanicHookInfo) -> String {
    let message = panic.payload_as_str().unwrap_or_default();
    let place = panic.location().map(|place| format!("{}:{}", place.file(), place.line())).unwrap_or_default();
    let place = place.replace("src/../", "");
    match message.strip_prefix("not yet implemented: ") {
        Some(function) => format!("`{function}` is not written yet ({place})"),
        None => format!("a panic: {message} ({place})"),
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.agreed {
            writeln!(f, "    {}", step.line)?;
            for answer in &step.client_go {
                writeln!(f, "        both:       {answer}")?;
            }
        }
        writeln!(f, "    {}", self.step.line)?;
        writeln!(f, "        client-go:  {}", one_under_another(&self.step.client_go))?;
        let yours = match &self.yours {
            Answer::Lines(lines) => one_under_another(&Vec::from_iter(lines.iter().map(String::as_str))),
            Answer::Panic(panic) => panic.clone(),
            Answer::Endless => format!("no answer after {PATIENCE:?}; look for an endless loop"),
        };
        writeln!(f, "        yours:      {yours}\n")?;
        if self.step.why.is_empty() {
            return write!(f, "This step has no note. Follow the script by hand, with the comments in your file.");
        }
        write!(f, "Why: {}", self.step.why.join("\n     "))
    }
}

fn one_under_another(lines: &[&str]) -> String {
    if lines.is_empty() { "(nothing)".to_owned() } else { lines.join("\n                    ") }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::judge::{Subject, script::parse_all};

    /// Answers each step with its verb.
    struct Echo;

    impl Subject for Echo {
        fn step(&mut self, verb: &str, _: &str) -> Vec<String> {
            assert!(verb != "boom", "it blew up");
            vec![verb.to_owned()]
        }
    }

    fn verdict(scripts: &'static str) -> Option<String> {
        clearest_difference(&parse_all(scripts), || Box::new(Echo)).map(|difference| difference.to_string())
    }

    #[test]
    fn equal_answers_are_no_difference() {
        assert_eq!(verdict("a\n  a\nb\n  b"), None);
    }

    #[test]
    fn the_shortest_script_with_a_reason_is_shown_up_to_its_difference() {
        let scripts = "x\n  no\n\na\n  a\nb\n  b\n# Long.\nc\n  no\n\nd\n  d\n# Short.\ne\n  no\nf\n  no";
        let shown = "    d\n        both:       d\n    e\n        client-go:  no\n        yours:      e\n\nWhy: Short.";
        assert_eq!(verdict(scripts).unwrap(), shown);
    }

    #[test]
    fn an_answer_that_is_right_only_by_luck_is_a_difference() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        struct Lucky;
        impl Subject for Lucky {
            fn step(&mut self, _: &str, _: &str) -> Vec<String> {
                vec![if ASKED.fetch_add(1, Ordering::Relaxed) < 5 { "right" } else { "wrong" }.to_owned()]
            }
        }
        assert!(clearest_difference(&parse_all("ask\n  right"), || Box::new(Lucky)).is_some());
    }

    #[test]
    fn a_panic_is_an_answer() {
        assert!(verdict("boom\n  fine").unwrap().contains("yours:      a panic: it blew up"));
    }
}
