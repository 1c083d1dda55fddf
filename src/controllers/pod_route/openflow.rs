//! Flows as `ovs-ofctl` reads and prints them. Only typed values go into one, so no input can add a field.

use std::{fmt, net::IpAddr, str::FromStr};

/// Marks a flow as ours. Antrea's agent keeps the number of its start in the top 16 bits, counting from 1, and sweeps
/// flows by that. Ours has 0 there, and then a category that the agent does not have.
const COOKIE: &str = "cookie=0x6b7562656c70";
/// Marks traffic from other clusters. Antrea's other multi-cluster flows set this address, but do not match on it.
const CROSS_CLUSTER: &str = "dl_dst=aa:bb:cc:dd:ee:f0";
/// One below that of the agent's own Pod flows. Adding a flow replaces any that has the same match and priority.
const PRIORITY: &str = "priority=209";
/// Tells Antrea's later tables to send the packet to the tunnel.
const TO_TUNNEL: &str = "set_field:0x10/0xf0->reg0";

/// A value that cannot be what it was given for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(pub(super) &'static str);

/// The name of a bridge or a port. It can be taken for neither an option, a path nor a network address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OvsName(pub(super) String);

impl FromStr for OvsName {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        valid
            .then(|| Self(text.to_owned()))
            .ok_or(InvalidSetting("a name starts with a letter or digit, and may also have -, _ and ."))
    }
}

/// An OpenFlow table, by number or by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table(pub(super) String);

impl Table {
    pub(super) fn number(&self) -> Option<u8> {
        self.0.parse().ok()
    }
}

impl FromStr for Table {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.parse::<OvsName>().is_ok();
        match text.parse::<u8>() {
            // Open vSwitch keeps table 254 for itself, and 255 means all of them.
            Ok(number @ ..254) => Ok(Self(number.to_string())),
            _ if is_name => Ok(Self(text.to_owned())),
            _ => Err(InvalidSetting("a table is a number from 0 to 253, or a name such as L3Forwarding")),
        }
    }
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac([u8; 6]);

impl FromStr for Mac {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let byte = |part: &str| u8::from_str_radix(part, 16).ok().filter(|_| part.len() == 2 && !part.starts_with('+'));
        let bytes = text.split(':').map(byte).collect::<Option<Vec<_>>>().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or(InvalidSetting("a MAC address is written like 0a:00:00:00:00:01"))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// Matches the Pod flows in `table` that this process or an earlier one wrote, and no flow of another owner.
pub(super) fn our_flows(Table(table): &Table) -> String {
    format!("{COOKIE}/-1,table={table},{CROSS_CLUSTER}")
}

/// Matches the flows in `table` for traffic from other clusters, whoever owns them.
pub(super) fn cross_cluster_flows(Table(table): &Table) -> String {
    format!("table={table},{CROSS_CLUSTER}")
}

/// A line of `dump-flows`, as far as it matters here.
#[derive(Debug, PartialEq)]
pub(super) enum Printed {
    /// The Pod IP, and its host if the flow is as we would write it.
    Ours(IpAddr, Option<IpAddr>),
    /// It has our cookie, but another priority or match, so that no command of ours could replace or remove it.
    Lookalike,
    /// Another owner's flow for this one IP. It is `in_our_place` if adding ours would replace it.
    Foreign {
        ip: IpAddr,
        in_our_place: bool,
    },
    Unrelated,
}

/// What all Pod flows have in common.
pub(super) struct Template<'a> {
    table: &'a str,
    before_host: String,
    after_host: String,
}

impl<'a> Template<'a> {
    pub fn new(Table(table): &'a Table, Table(next_table): &Table, gateway_mac: Mac) -> Self {
        let before_host = format!("set_field:{gateway_mac}->eth_src,set_field:");
        Self { table, before_host, after_host: format!(",{TO_TUNNEL},goto_table:{next_table}") }
    }

    /// The line of a bundle that tunnels `ip` to `host`, or that removes its flow.
    pub fn command(&self, ip: IpAddr, host: Option<IpAddr>) -> String {
        let Self { table, before_host, after_host } = self;
        let (protocol, field) = if ip.is_ipv4() { ("ip", "nw_dst") } else { ("ipv6", "ipv6_dst") };
        let matching = format_args!("table={table},{PRIORITY},{protocol},{CROSS_CLUSTER},{field}={ip}");
        match host {
            Some(host) => {
                format!("add {COOKIE},{matching},actions={before_host}{host}->{}{after_host}\n", tunnel_field(host))
            }
            None => format!("delete_strict {COOKIE}/-1,{matching}\n"),
        }
    }

    /// Reads a line of `dump-flows --no-stats`.
    pub fn parse(&self, line: &str) -> Printed {
        // Some names of tables are printed in quotes.
        let line = line.trim().replace('"', "");
        let Some((head, actions)) = line.split_once(" actions=") else { return Printed::Unrelated };
        let (settings, matching) = head.rsplit_once(' ').unwrap_or(("", head));
        let is_ours = settings.split(',').next() == Some(COOKIE);
        match (is_ours, single_destination(matching)) {
            (true, Some((ip, PRIORITY))) => {
                Printed::Ours(ip, self.host_of(actions).filter(|_| !settings.contains("timeout=")))
            }
            (true, _) => Printed::Lookalike,
            (false, Some((ip, priority))) => Printed::Foreign { ip, in_our_place: priority == PRIORITY },
            (false, None) => Printed::Unrelated,
        }
    }

    fn host_of(&self, actions: &str) -> Option<IpAddr> {
        let tunnel = actions.strip_prefix(&self.before_host)?.strip_suffix(&self.after_host)?;
        let (host, field) = tunnel.split_once("->")?;
        host.parse().ok().filter(|&host| field == tunnel_field(host))
    }
}

/// The IP and the priority of a flow that matches just as a Pod flow does.
fn single_destination(matching: &str) -> Option<(IpAddr, &str)> {
    let [priority, "ip" | "ipv6", CROSS_CLUSTER, destination] = matching.split(',').collect::<Vec<_>>()[..] else {
        return None;
    };
    let ip = destination.strip_prefix("nw_dst=").or(destination.strip_prefix("ipv6_dst="))?;
    Some((ip.parse().ok()?, priority))
}

fn tunnel_field(host: IpAddr) -> &'static str {
    if host.is_ipv4() { "tun_dst" } else { "tun_ipv6_dst" }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = " cookie=0x6b7562656c70, table=20, priority=209,ip,dl_dst=aa:bb:cc:dd:ee:f0,nw_dst=10.1.0.1 \
        actions=set_field:0a:00:00:00:00:01->eth_src,set_field:10.170.10.11->tun_dst,set_field:0x10/0xf0->reg0,goto_table:21";

    #[test]
    fn a_printed_flow_is_right_wrong_or_not_ours() {
        let (table, next) = ("20".parse().unwrap(), "21".parse().unwrap());
        let template = Template::new(&table, &next, "0A:00:00:00:00:01".parse().unwrap());
        let ip = IpAddr::from([10, 1, 0, 1]);
        assert_eq!(template.parse(PRINTED), Printed::Ours(ip, Some([10, 170, 10, 11].into())));
        for (from, to) in [(":21", ":22"), ("0a:", "0b:"), ("tun_dst", "tun_src"), ("20,", "20, hard_timeout=9,")] {
            assert_eq!(template.parse(&PRINTED.replace(from, to)), Printed::Ours(ip, None), "{to}");
        }
        for (from, to) in [("=209", "=211"), ("10.1.0.1", "10.1.0.0/24"), (",ip,", ",tcp,")] {
            assert_eq!(template.parse(&PRINTED.replace(from, to)), Printed::Lookalike, "{to}");
        }
        let of_the_agent = PRINTED.replace("0x6b7562656c70", "0x1060000000000");
        assert_eq!(template.parse(&of_the_agent), Printed::Foreign { ip, in_our_place: true });
        assert_eq!(template.parse(&of_the_agent.replace("=209", "=210")), Printed::Foreign { ip, in_our_place: false });
        assert_eq!(template.parse(&PRINTED.replace(" actions", "")), Printed::Unrelated);
    }

    #[test]
    fn settings_cannot_carry_syntax() {
        for text in ["", "-h", "a:b", "../b", "a,b", "a b", "a\n"] {
            assert!(text.parse::<OvsName>().is_err() && text.parse::<Table>().is_err(), "{text:?}");
        }
        assert_eq!(["253", "254", "L3"].map(|text| text.parse::<Table>().is_ok()), [true, false, true]);
        for text in ["0a:00:00:00:00", "0a:00:00:00:00:01:02", "0a:00:00:00:00:+1", "0a:00:00:00:00:1"] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
