//! Loopback ports that stay reserved while their server restarts.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use socket2::{Domain, Socket, Type};

/// Below the ephemeral range, so no outgoing connection is ever given one of these.
const CANDIDATES: Range<u16> = 12_000..32_000;

/// A free TCP port that no other user of the kit, in any process, takes until this is dropped.
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the claim; the system frees it if the process dies.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a port. Nothing listens on it yet.
    pub fn reserve() -> Self {
        // Counting on, from a start that differs by process, keeps a port from being reused while
        // clients of its last server are still reconnecting.
        static TRIED: AtomicUsize = AtomicUsize::new(0);
        let start = std::process::id() as usize * 997;
        CANDIDATES
            .map(|_| (start + TRIED.fetch_add(1, Ordering::Relaxed)) % CANDIDATES.len())
            .find_map(|offset| Self::claim(CANDIDATES.start + offset as u16).ok())
            .expect("no loopback port is free")
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address)?;
        // The probe never listens, so a copy inherited by a child being spawned blocks nobody.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&address.into())?;
        Ok(Self {
            number,
            _claim: claim,
        })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
