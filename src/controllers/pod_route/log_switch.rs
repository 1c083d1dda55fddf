//! The back end for trying pod-route out where there is no switch.

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::switch::{Changes, FlowTable, Flows, answer};
use kubeloop::client::{Request, Response, Transport, TransportError};

/// A switch that logs each flow and remembers it, and forwards nothing.
#[derive(Debug, Default)]
pub struct LogSwitch(Mutex<Flows>);

impl Transport for LogSwitch {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        answer(self, request).boxed()
    }
}

impl FlowTable for LogSwitch {
    async fn flows(&self) -> Result<Flows, String> {
        Ok(self.0.lock().clone())
    }

    async fn count(&self) -> Result<usize, String> {
        Ok(self.0.lock().len())
    }

    async fn change(&self, changes: Changes) -> Result<(), String> {
        let mut flows = self.0.lock();
        for (ip, host) in changes {
            if let Some(host) = host {
                tracing::info!(%ip, %host, "would install a flow");
                flows.insert(ip, Some(host));
            } else {
                tracing::info!(%ip, "would remove a flow");
                flows.remove(&ip);
            }
        }
        Ok(())
    }

    async fn clear(&self) -> Result<(), String> {
        tracing::info!("would remove all Pod flows");
        self.0.lock().clear();
        Ok(())
    }
}
