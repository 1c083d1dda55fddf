//! IP addresses and ranges, read as Kubernetes reads them.
//!
//! Older releases accepted leading zeros in IPv4 octets, so such text is still found in flags and in stored objects.
//! The zeros never meant octal. Mirrors `ParseIPSloppy` and `ParseCIDRSloppy` in `k8s.io/utils/net`.

use std::{fmt, net::IpAddr, ops::Deref, str::FromStr};

use ipnet::IpNet;

/// Why some text is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// It is no address.
    #[error("{0:?} is not an IP address")]
    Ip(String),
    /// It is no range.
    #[error("{0:?} is not a CIDR such as 10.0.0.0/16 or fd00::/48")]
    Cidr(String),
    /// It is a list, but neither single stack nor dual stack.
    #[error("{0:?} is neither one CIDR nor two of different IP families")]
    Families(String),
}

/// Reads an address. An IPv4 address in IPv6 clothing (`::ffff:10.0.0.1`) is IPv4.
pub fn parse_ip(text: &str) -> Result<IpAddr, AddressError> {
    as_written(text).map(|ip| ip.to_canonical()).ok_or_else(|| AddressError::Ip(text.to_owned()))
}

/// Reads a range, and clears its host bits: `10.1.2.3/16` is `10.1.0.0/16`.
pub fn parse_cidr(text: &str) -> Result<IpNet, AddressError> {
    let parse = || {
        let (ip, prefix) = text.split_once('/')?;
        let range = IpNet::new(as_written(ip)?, decimal(prefix)?).ok()?.trunc();
        let canonical = range.addr().to_canonical();
        let unwrapped_bits = if canonical == range.addr() { 0 } else { 96 };
        IpNet::new(canonical, range.prefix_len().checked_sub(unwrapped_bits)?).ok()
    };
    parse().ok_or_else(|| AddressError::Cidr(text.to_owned()))
}

fn as_written(text: &str) -> Option<IpAddr> {
    if !text.contains('.') {
        return text.parse().ok();
    }
    let (groups, dotted) = text.split_at(text.rfind(':').map_or(0, |colon| colon + 1));
    let octets: Vec<u8> = dotted.split('.').map(decimal).collect::<Option<_>>()?;
    let ipv4 = IpAddr::from(<[u8; 4]>::try_from(octets).ok()?);
    if groups.is_empty() { Some(ipv4) } else { format!("{groups}{ipv4}").parse().ok() }
}

/// Digits only: `parse` alone would take a sign.
fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// One range, or one of each IP family with the primary first. Written `10.0.0.0/16` or `10.0.0.0/16, fd00::/48`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DualStack(Vec<IpNet>);

impl DualStack {
    /// The first range.
    pub fn primary(&self) -> IpNet {
        self.0[0]
    }
}

impl Deref for DualStack {
    type Target = [IpNet];

    fn deref(&self) -> &[IpNet] {
        &self.0
    }
}

impl FromStr for DualStack {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let ranges: Vec<_> = text.split(',').map(|item| parse_cidr(item.trim())).collect::<Result<_, _>>()?;
        match ranges[..] {
            [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(Self(ranges)),
            _ => Err(AddressError::Families(text.to_owned())),
        }
    }
}

impl fmt::Display for DualStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(IpNet::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_leniently_and_written_canonically() {
        for (text, canonical) in [
            ("10.1.2.3/16", "10.1.0.0/16"),
            ("010.001.0.0/016", "10.1.0.0/16"),
            ("FD00:0::1/48", "fd00::/48"),
            ("::ffff:010.0.0.0/104", "10.0.0.0/8"),
            ("::/0", "::/0"),
        ] {
            assert_eq!(parse_cidr(text).unwrap().to_string(), canonical);
        }
        for text in ["", "10.0.0.0", "10.0.0/8", "10.0.0.256/8", "10.0.0.0/33", "10.0.0.0/+8", "fd00::/129", "x/8"] {
            assert_eq!(parse_cidr(text), Err(AddressError::Cidr(text.into())));
        }
    }

    #[test]
    fn leading_zeros_are_decimal() {
        assert_eq!(["010.0.0.09", "::ffff:10.0.0.9"].map(|text| parse_ip(text).unwrap().to_string()), ["10.0.0.9"; 2]);
        assert!(["", "10.0.0.1/32", "10..0.1", "fe80::1%eth0"].iter().all(|text| parse_ip(text).is_err()));
    }

    #[test]
    fn a_dual_stack_list_has_at_most_one_range_of_each_family() {
        assert_eq!("FD00::/48, 10.0.0.0/16".parse::<DualStack>().unwrap().to_string(), "fd00::/48,10.0.0.0/16");
        for text in ["", "10.0.0.0/16,", "10.0.0.0/16,10.1.0.0/16", "10.0.0.0/16,fd00::/48,fd01::/48"] {
            assert!(text.parse::<DualStack>().is_err(), "{text}");
        }
    }
}
