//! Sorts reqwest's errors by the recovery that they call for.
//!
//! Go compares messages. We walk the chain of sources and ask the first layer that knows what happened.

use std::{error::Error, io};

use crate::client::{Failure, TransportError};

pub(super) fn convert(host: &str, error: reqwest::Error) -> TransportError {
    let known = std::iter::successors(error.source(), |&error| cause(error)).find_map(classify);
    let failure = known.unwrap_or(if error.is_timeout() { Failure::Timeout } else { Failure::Other });
    // reqwest's own text adds nothing but the URL, and calls a broken connection an error in decoding.
    let error = error.without_url();
    let detail = TransportError::from_chain(failure, error.source().unwrap_or(&error));
    TransportError::new(failure, format!("{host}: {detail}"))
}

/// Like `Error::source`, which for these two types skips the error that they wrap.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return Some(error.get_ref()?);
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return Some(error.get_io()?);
    }
    error.source()
}

fn classify(error: &(dyn Error + 'static)) -> Option<Failure> {
    use io::ErrorKind as Kind;
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match error.kind() {
            Kind::ConnectionRefused => Some(Failure::Refused),
            Kind::TimedOut => Some(Failure::Timeout),
            Kind::ConnectionReset
            | Kind::ConnectionAborted
            | Kind::NotConnected
            | Kind::BrokenPipe
            | Kind::UnexpectedEof => Some(Failure::Lost),
            _ => None,
        };
    }
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        // hyper's only timer in a client is the one that waits for the answer to a ping.
        let lost = error.is_timeout() || error.is_incomplete_message() || error.is_canceled() || error.is_closed();
        return lost.then_some(Failure::Lost);
    }
    // `GOAWAY` or `RST_STREAM` from the server.
    error.downcast_ref::<h2::Error>()?.is_remote().then_some(Failure::Lost)
}
