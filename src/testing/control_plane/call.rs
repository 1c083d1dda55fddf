//! One request to a server of the control plane.

use std::{io, time::Duration};

use crate::client::{HttpTransport, Request, Transport};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 1 << 20;

/// The body of a successful reply.
pub(super) async fn call(transport: &HttpTransport, request: Request) -> io::Result<String> {
    let action = format!("{request:?}");
    let exchange = async {
        let response = transport.send(request).await?;
        let status = response.status;
        response.bytes(MAX_REPLY).await.map(|body| (status, String::from_utf8_lossy(&body).into_owned()))
    };
    match tokio::time::timeout(REQUEST_TIMEOUT, exchange).await?.map_err(io::Error::other)? {
        (status, body) if status.is_success() => Ok(body),
        (status, body) => Err(io::Error::other(format!("{action}: {status}: {body}"))),
    }
}
