//! A client that is not sure to lead does not write.

use std::sync::Arc;

use http::Method;
use tokio::time::{Instant, advance};

use super::script::*;
use crate::client::{Client, Error, Fence, Request};

fn fenced() -> (Arc<Script>, Client, Fence) {
    let ((script, client), fence) = (Script::connect(), Fence::default());
    (script, client.fenced(fence.clone()), fence)
}

async fn is_stopped(client: &Client) -> bool {
    matches!(widgets(client).create(&widget("a", 0)).await, Err(Error::NotLeader { .. }))
}

#[tokio::test(start_paused = true)]
async fn a_closed_fence_stops_writes_to_every_back_end_and_lets_reads_pass() {
    let (script, client, _) = fenced();
    assert!(is_stopped(&client).await);
    assert!(matches!(client.call("cloud", Request::new(Method::POST, "/x")).await, Err(Error::NotLeader { .. })));
    assert_eq!(script.requests().len(), 0);
    script.ok(&widget("a", 1));
    widgets(&client).get("a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn it_closes_at_its_deadline_or_when_told() {
    let (script, client, fence) = fenced();
    (0..4).for_each(|_| _ = script.ok(&widget("a", 1)));
    fence.open_until(Instant::now() + SECOND);
    advance(SECOND * 999 / 1000).await;
    assert!(!is_stopped(&client).await);
    advance(SECOND / 1000).await;
    assert!(is_stopped(&client).await);
    fence.open_until(Instant::now() + SECOND);
    assert!(!is_stopped(&client).await);
    fence.close();
    assert!(is_stopped(&client).await);
    assert_eq!(script.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn it_is_asked_again_after_the_throttle_and_before_each_retry() {
    let (script, client, fence) = fenced();
    fence.open_until(Instant::now() + SECOND);
    script.reply(429, &[("retry-after", "2")], "").ok(&widget("a", 1)).ok(&widget("a", 1));
    assert!(is_stopped(&client).await);

    let client = client.with_qps(0.5, 1);
    fence.open_until(Instant::now() + SECOND);
    assert!(!is_stopped(&client).await);
    assert!(is_stopped(&client).await);
    assert_eq!(script.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_in_the_transport_takes_no_further_step() {
    let fence = Fence::default();
    fence.open_until(Instant::now() + SECOND);
    assert_eq!(fence.guard(tokio::time::sleep(SECOND / 2)).await, Some(()));
    assert_eq!(fence.guard(tokio::time::sleep(SECOND)).await, None);
}
