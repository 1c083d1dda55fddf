//! The wire between one process and the cluster, on which requests meet their mishaps.

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    Scenario,
    plan::subject_of,
    process::Process,
    run::Run,
    trouble::{Cut, LONGEST_HANG, Mishap},
};
use crate::{
    client::{Body, Failure, Request, Response, Transport, TransportError},
    runtime::tasks::catch_panic,
    server::Fault,
    shards::current_shard,
};

pub struct Link<S> {
    pub run: Arc<Run<S>>,
    pub process: Arc<Process>,
}

/// The far end of a link: the cluster, and the checks on whatever is written to it.
struct Landing<S> {
    link: Link<S>,
    /// That of the sync which makes the request.
    shard: Option<u8>,
}

impl<S: Scenario> Transport for Link<S> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async move {
            let (mishap, [there, back]) = self.run.fate(&self.process, &request);
            travel(there).await;
            // A freeze can hold a request up until the faults have stopped.
            let watched = request.is_watch().then(|| subject_of(&request));
            let outcome = self.deliver(request, mishap.filter(|_| !self.run.is_calm())).await;
            travel(back).await;
            let Some(path) = watched else { return outcome };
            outcome.map(|response| with_body(response, |body| held_back(body, self.process.clone(), path)))
        }
        .boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}

impl<S: Scenario> Link<S> {
    async fn deliver(&self, request: Request, mishap: Option<Mishap>) -> Result<Response, TransportError> {
        let (run, process) = (&self.run, &self.process);
        let cluster = Landing { link: Self { run: run.clone(), process: process.clone() }, shard: current_shard() };
        let Some(mishap) = mishap else { return cluster.send(request).await };
        run.note(format_args!("{process} {request:?} meets {mishap:?}"));
        run.tell(format_args!("{process}: {} {}", mishap.describe(), subject_of(&request)));
        match mishap {
            Mishap::Fault(fault) => {
                // A sync that waits for an answer writes nothing, but that is not yet calm.
                match fault {
                    Fault::Hang if !request.unrecorded => run.troubled_until(Instant::now() + LONGEST_HANG),
                    Fault::Delay(time) | Fault::DelayReply(time) => run.troubled_until(Instant::now() + time),
                    _ => {}
                }
                fault.spoil(&cluster, request).await
            }
            Mishap::LandsLate(delay) => {
                let lost = Fault::LoseRequest.spoil(&cluster, request.clone()).await;
                // It is on the wire, so it belongs to no process, and ends with the run's runtime at the latest.
                tokio::spawn(async move {
                    // Its successor may start at once, and nothing could protect that from this write.
                    _ = timeout(delay, cluster.link.process.ending()).await;
                    _ = cluster.land(request).await;
                });
                lost
            }
            Mishap::Crash { lands, meanwhile } => {
                if lands {
                    _ = cluster.send(request).await;
                }
                process.crash();
                meanwhile.into_iter().for_each(|change| run.churn(change));
                pending().await
            }
            Mishap::Freeze { lands, time } => {
                let freeze = async {
                    run.freeze(process, time);
                    // The freeze takes hold at the first wait.
                    sleep(Duration::from_millis(1)).await;
                };
                around(lands, freeze, cluster.send(request)).await
            }
            Mishap::Race { lands, change } => {
                let race = async {
                    run.churn(change);
                    // Time for a watch to report it, while the sync still waits.
                    sleep(Duration::from_millis(5)).await;
                };
                around(lands, race, cluster.send(request)).await
            }
            Mishap::Lag(most) => Ok(with_body(cluster.send(request).await?, |body| lagging(body, most, run.clone()))),
            Mishap::Cut(after, how) => {
                let at = Instant::now() + after;
                run.troubled_until(if let Cut::Stalled(silence) = how { at + silence } else { at });
                Ok(with_body(cluster.send(request).await?, |body| cut(body, at, how)))
            }
        }
    }
}

impl<S: Scenario> Landing<S> {
    async fn land(&self, request: Request) -> Result<Response, TransportError> {
        let Link { run, process } = &self.link;
        if !request.goes_to_a_cluster() {
            run.reaches_a_back_end(&request);
        }
        let outcome = if !run.setting.is_old_server || request.is_write() || !request.goes_to_a_cluster() {
            // A back end is the scenario's code, whose panic must not pass for the failure of a sync.
            catch_panic(async { run.world.send(request.clone()).await }).await.unwrap_or_else(|panic| {
                run.fail(format_args!("a back end {panic}"));
                Err(TransportError::new(Failure::Other, panic))
            })
        } else if request.path.contains("sendInitialEvents=true") {
            Fault::Status(422).spoil(&*run.world, request.clone()).await
        } else if let Some(version) = run
            .stale_version()
            .filter(|_| request.backend.is_none() && !request.is_watch())
            .filter(|_| request.query("resourceVersion").as_deref() == Some("0"))
        {
            let exactly = format!("resourceVersionMatch=Exact&resourceVersion={version}");
            let path = request.path.replace("NotOlderThan", "Exact").replace("resourceVersion=0", &exactly);
            run.world.send(Request { path, ..request.clone() }).await
        } else {
            // A server may always send fewer objects than it was asked for.
            let is_usual = request.query("limit").is_some_and(|limit| limit == "500");
            let path = if is_usual { request.path.replace("limit=500", "limit=2") } else { request.path.clone() };
            run.world.send(Request { path, ..request.clone() }).await
        };
        run.landed(process, self.shard, &request, outcome.as_ref().ok().map(|response| response.status));
        outcome
    }
}

impl<S: Scenario> Transport for Landing<S> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        // The tasks of a process that has crashed may get one more turn before they are dropped.
        if self.link.process.has_crashed() { pending().boxed() } else { self.land(request).boxed() }
    }
}

async fn travel(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

async fn around<T>(afterwards: bool, mishap: impl Future<Output = ()>, request: impl Future<Output = T>) -> T {
    if afterwards {
        let outcome = request.await;
        mishap.await;
        outcome
    } else {
        mishap.await;
        request.await
    }
}

fn with_body(mut response: Response, change: impl FnOnce(Body) -> Body) -> Response {
    if response.status.is_success() {
        response.body = change(response.body);
    }
    response
}

fn held_back(body: Body, process: Arc<Process>, path: String) -> Body {
    process.note_watch(&path);
    body.then(move |chunk| travel(process.hold_on(&path)).map(|()| chunk)).boxed()
}

fn lagging<S: Scenario>(body: Body, most: Duration, run: Arc<Run<S>>) -> Body {
    body.then(move |chunk| travel(run.lag(most)).map(|()| chunk)).boxed()
}

fn cut(body: Body, at: Instant, how: Cut) -> Body {
    let next = move |body: Option<Body>| async move {
        let mut body = body?;
        if let Ok(chunk) = timeout_at(at, body.next()).await {
            return Some((chunk?, Some(body)));
        }
        let last = match how {
            Cut::Closed => return None,
            Cut::MidFrame => Ok(r#"{"type":"MODIFIED","object":{"metad"#.into()),
            Cut::Reset | Cut::Stalled(_) => Err(TransportError::new(Failure::Lost, "connection reset (injected)")),
        };
        if let Cut::Stalled(silence) = how {
            sleep_until(at + silence).await;
        }
        Some((last, None))
    };
    stream::unfold(Some(body), next).fuse().boxed()
}
