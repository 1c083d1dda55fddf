//! How pod-route talks to a switch: four calls through the client, so that they are recorded and replayed.
//!
//! | Call | Body | Reply |
//! |---|---|---|
//! | `GET /flows` | | `{"POD IP": "HOST IP", ..}`; `null` for a flow that is not as we would write it |
//! | `GET /flows/count` | | `{"count": 2}` |
//! | `PATCH /flows` | `{"POD IP": "HOST IP", ..}`; `null` removes. All or nothing. | `{}` |
//! | `DELETE /flows` | | `{}` |

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use http::{Method, StatusCode};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use kubeloop::{
    client::{Client, Failure, Request, Response, TransportError},
    controllers::SyncError,
};

/// The name under which [`Client::with_backend`] must be given the switch.
pub const BACKEND: &str = "switch";
/// Enough for the flows of some 600,000 IPv6 Pods.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// For a back end without a time limit of its own. A demotion waits for calls that are under way.
const PATIENCE: Duration = Duration::from_secs(60);

/// The host to which each Pod IP is tunnelled; `None` where a flow may do anything else.
pub(super) type Flows = BTreeMap<IpAddr, Option<IpAddr>>;
/// The host to which each of some Pod IPs is to be tunnelled; `None` removes its flow.
pub(super) type Changes = BTreeMap<IpAddr, Option<IpAddr>>;

#[derive(Serialize, Deserialize)]
struct Count {
    count: usize,
}

/// The controller's end.
pub(super) struct Switch(Client);

impl Switch {
    pub fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    pub async fn flows(&self) -> Result<Flows, SyncError> {
        self.call(Request::new(Method::GET, "/flows")).await
    }

    pub async fn count(&self) -> Result<usize, SyncError> {
        self.call(Request::new(Method::GET, "/flows/count")).await.map(|Count { count }| count)
    }

    pub async fn change(&self, changes: &Changes) -> Result<(), SyncError> {
        let mut request = Request::new(Method::PATCH, "/flows");
        request.body = serde_json::to_vec(changes)?.into();
        self.call(request).await.map(|IgnoredAny| ())
    }

    pub async fn clear(&self) -> Result<(), SyncError> {
        self.call(Request::new(Method::DELETE, "/flows")).await.map(|IgnoredAny| ())
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, SyncError> {
        let name = format!("{} {}", request.method, request.path);
        let exchange = async {
            let response = self.0.call(BACKEND, request).await?;
            if !response.status.is_success() {
                return Err(format!("{name}: the switch answered {}", response.status).into());
            }
            let body = response.bytes(MAX_REPLY_BYTES).await?;
            serde_json::from_slice(&body).map_err(|error| format!("{name}: cannot decode the reply: {error}").into())
        };
        self.0
            .env()
            .timeout(PATIENCE, exchange)
            .await
            .ok_or_else(|| format!("{name}: the switch did not answer in time"))?
    }
}

/// The back end's end.
pub(super) trait FlowTable: Sync {
    fn flows(&self) -> impl Future<Output = Result<Flows, String>> + Send;
    fn count(&self) -> impl Future<Output = Result<usize, String>> + Send;
    fn change(&self, changes: Changes) -> impl Future<Output = Result<(), String>> + Send;
    fn clear(&self) -> impl Future<Output = Result<(), String>> + Send;
}

pub(super) async fn answer(table: &impl FlowTable, request: Request) -> Result<Response, TransportError> {
    let done = |()| serde_json::to_vec(&Flows::new());
    let reply = match (request.method.as_str(), request.path.as_str()) {
        ("GET", "/flows") => table.flows().await.map(|flows| serde_json::to_vec(&flows)),
        ("GET", "/flows/count") => table.count().await.map(|count| serde_json::to_vec(&Count { count })),
        ("PATCH", "/flows") => match serde_json::from_slice(&request.body) {
            Ok(changes) => table.change(changes).await.map(done),
            Err(error) => Err(format!("cannot decode the changes: {error}")),
        },
        ("DELETE", "/flows") => table.clear().await.map(done),
        _ => Err("a switch has no such call".into()),
    };
    let body = reply.and_then(|body| body.map_err(|error| error.to_string()));
    body.map(|body| Response::whole(StatusCode::OK, body)).map_err(|cause| TransportError::new(Failure::Other, cause))
}
