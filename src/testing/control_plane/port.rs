//! A loopback port that stays ours while no server listens on it.

use std::{
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
};

/// Below the range from which the system picks for outgoing connections and for port 0. One from that range could
/// be handed out again before our server binds it, or while it is stopped.
const CANDIDATES: Range<u16> = 15_000..30_000;

pub(super) struct Port {
    number: u16,
    /// Holding the UDP port of the same number keeps other control planes away, in this process and in others.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        // Not the thread's generator, which a test may have seeded.
        let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        let mut random = fastrand::Rng::with_seed(seed);
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..100)
            .find_map(|_| claim(random.u16(CANDIDATES)))
            .ok_or_else(|| io::Error::new(io::ErrorKind::AddrInUse, "found no free port on 127.0.0.1"))
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn http_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number)
    }
}
