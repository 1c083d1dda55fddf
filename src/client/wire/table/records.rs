//! Protobuf's own layer: a message is a series of records, each a field number and a payload.

use super::TableError;

/// Kubernetes' types have no floating-point and no fixed-width numbers, so these two are all.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    #[inline]
    pub fn number(self) -> Result<i64, TableError> {
        match self {
            Self::Number(number) => Ok(number.cast_signed()),
            Self::Bytes(_) => Err(TableError::new("a field holds bytes where the table has a number")),
        }
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], TableError> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(TableError::new("a field holds a number where the table has bytes")),
        }
    }

    #[inline]
    pub fn text(self) -> Result<&'a str, TableError> {
        str::from_utf8(self.bytes()?).map_err(TableError::new)
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Number(0) | Self::Bytes([]))
    }

    /// The first `N` fields of a small message that must have no others.
    #[inline(always)]
    pub fn parts<const N: usize>(self) -> Result<[Option<Payload<'a>>; N], TableError> {
        let mut parts = [None; N];
        let mut records = Records(self.bytes()?);
        while let Some((number, payload)) = records.next()? {
            let part = usize::try_from(number - 1).ok().and_then(|place| parts.get_mut(place));
            *part.ok_or_else(|| TableError::new(format_args!("a value has the unknown part {number}")))? =
                Some(payload);
        }
        Ok(parts)
    }
}

/// What is left of a message.
#[derive(Clone, Copy, Debug)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    /// The next record. Its number is never 0.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Payload<'a>)>, TableError> {
        const NUMBER: u64 = 0;
        const LENGTH_AND_BYTES: u64 = 2;
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let payload = match (tag >> 3, tag & 7) {
            (1.., NUMBER) => Payload::Number(self.varint()?),
            (1.., LENGTH_AND_BYTES) => {
                let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
                let bytes = self.0.split_off(..length);
                Payload::Bytes(bytes.ok_or_else(|| TableError::new("a field runs past the end of its message"))?)
            }
            (number, other) => return Err(wrong_wire_type(number, other)),
        };
        Ok(Some((tag >> 3, payload)))
    }

    /// Takes all the records of field `number` that come next, as those of a list do, and counts them.
    #[inline(always)]
    pub fn take_run(&mut self, number: u64) -> Result<(Self, usize), TableError> {
        let (start, mut ahead, mut count) = (self.0, *self, 0);
        while ahead.next()?.is_some_and(|(next, _)| next == number) {
            *self = ahead;
            count += 1;
        }
        Ok((Self(&start[..start.len() - self.0.len()]), count))
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, TableError> {
        // Nearly every tag and length is one byte or two.
        let (number, rest) = match self.0 {
            [only @ ..0x80, rest @ ..] => (u64::from(*only), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            bytes => long_varint(bytes)?,
        };
        self.0 = rest;
        Ok(number)
    }
}

#[cold]
fn wrong_wire_type(number: u64, wire_type: u64) -> TableError {
    TableError::new(format_args!("field {number} has the wire type {wire_type}"))
}

/// The number, and what follows it. It takes the bytes by value, so that the caller can keep its place in registers.
fn long_varint(mut bytes: &[u8]) -> Result<(u64, &[u8]), TableError> {
    let number = prost::encoding::decode_varint(&mut bytes).map_err(TableError::new)?;
    Ok((number, bytes))
}
