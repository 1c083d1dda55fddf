//! Pieces of a body, wherever the network happened to cut it.

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;

use super::{MAX_OBJECT_BYTES, WireError};
use crate::client::Body;

pub(super) struct Reader {
    body: Body,
    /// What is left of the latest chunk.
    chunk: Bytes,
    /// Where a piece that spans chunks is put together. Its memory is used again once that piece is dropped.
    piece: BytesMut,
}

impl Reader {
    pub fn new(body: Body) -> Self {
        Self { body: body.fuse().boxed(), chunk: Bytes::new(), piece: BytesMut::new() }
    }

    /// The bytes at hand, without consuming them. Empty only at the end of the body.
    pub async fn peek(&mut self) -> Result<&[u8], WireError> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.body.next().await else { break };
            self.chunk = chunk?;
        }
        Ok(&self.chunk)
    }

    /// Consumes bytes that [`peek`](Self::peek) has shown.
    pub fn advance(&mut self, count: usize) {
        self.chunk.advance(count);
    }

    /// Consumes bytes until `end_in` finds the end of the piece in a chunk. Copies only if the piece spans chunks.
    pub async fn take_until(&mut self, mut end_in: impl FnMut(&[u8]) -> Option<usize>) -> Result<Bytes, WireError> {
        loop {
            if self.peek().await?.is_empty() {
                return Err(WireError::Truncated);
            }
            let end = end_in(&self.chunk);
            let part = self.chunk.split_to(end.unwrap_or(self.chunk.len()));
            if self.piece.len() + part.len() > MAX_OBJECT_BYTES {
                return Err(WireError::TooLarge);
            }
            if end.is_some() && self.piece.is_empty() {
                return Ok(part);
            }
            self.piece.extend_from_slice(&part);
            if end.is_some() {
                return Ok(self.piece.split().freeze());
            }
        }
    }

    pub async fn take(&mut self, count: u64) -> Result<Bytes, WireError> {
        let mut left =
            usize::try_from(count).ok().filter(|&count| count <= MAX_OBJECT_BYTES).ok_or(WireError::TooLarge)?;
        if left == 0 {
            return Ok(Bytes::new());
        }
        self.take_until(|chunk| {
            let end = (left <= chunk.len()).then_some(left);
            left = left.saturating_sub(chunk.len());
            end
        })
        .await
    }
}
