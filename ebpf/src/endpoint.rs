//! One form and one classifier for the addresses of both families.

use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::{bindings::bpf_sock, programs::SockAddrContext};
use postern_common::{Address, GATE_ADDRESS, GATE_PORT, SYNTHETIC_MASK, SYNTHETIC_NETWORK};

/// The third word of an IPv4-mapped IPv6 address, `::ffff:a.b.c.d`.
const MAPPED: u32 = 0xffff_u32.to_be();

/// The node's range of stand-in addresses, in host byte order. The loader sets both.
#[unsafe(no_mangle)]
static STAND_IN_NETWORK: u32 = SYNTHETIC_NETWORK;
#[unsafe(no_mangle)]
static STAND_IN_MASK: u32 = SYNTHETIC_MASK;

/// An IP address and a port. The address is in network byte order, and the port in host order.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Endpoint {
    pub address: Address,
    pub port: u32,
}

impl Endpoint {
    #[inline(always)]
    pub fn v4(address: u32, port: u16) -> Self {
        Self {
            address: [0, 0, MAPPED, address],
            port: port.into(),
        }
    }

    #[inline(always)]
    pub fn loopback(is_v4: bool, port: u16) -> Self {
        if is_v4 {
            Self::v4(0x7f00_0001_u32.to_be(), port)
        } else {
            Self {
                address: [0, 0, 0, 1_u32.to_be()],
                port: port.into(),
            }
        }
    }

    /// The IPv4 address in host byte order, if this is an IPv4 endpoint.
    #[inline(always)]
    pub fn as_v4(&self) -> Option<u32> {
        let [a, b, c, d] = self.address;
        (a | b == 0 && c == MAPPED).then_some(u32::from_be(d))
    }

    /// Whether this is a loopback address at which only the run itself can be listening.
    ///
    /// Linux takes the unspecified address for loopback too. 127.0.0.11 is not the run's own:
    /// Docker's resolver listens there, on a random port besides 53, and passes queries to the
    /// outside.
    #[inline(always)]
    pub fn is_own_loopback(&self) -> bool {
        let [a, b, c, d] = self.address;
        match self.as_v4() {
            Some(v4) => v4 == 0 || (v4 >> 24 == 127 && v4 != 0x7f00_000b && v4 != GATE_ADDRESS),
            None => a | b | c == 0 && u32::from_be(d) <= 1,
        }
    }

    /// Whether a pod's gate calls this endpoint: the one on loopback, or Postern's own address.
    #[inline(always)]
    pub fn is_gate(&self) -> bool {
        let address = self.as_v4();
        address == Some(GATE_ADDRESS)
            || (address == Some(SYNTHETIC_NETWORK + 1) && self.port == u32::from(GATE_PORT))
    }

    /// Whether this address is in the node's range of stand-in addresses, or in the default range,
    /// which an older run may still have. This decides what is reported, never what passes.
    #[inline(always)]
    pub fn is_synthetic(&self) -> bool {
        let Some(v4) = self.as_v4() else {
            return false;
        };
        // SAFETY: the static is valid. A volatile read keeps its first value from being inlined.
        let network = unsafe { read_volatile(&raw const STAND_IN_NETWORK) };
        // SAFETY: as above.
        let mask = unsafe { read_volatile(&raw const STAND_IN_MASK) };
        v4 & mask == network || v4 & SYNTHETIC_MASK == SYNTHETIC_NETWORK
    }
}

/// A system call on a socket, with access to the address that the call passes in or out.
///
/// The verifier allows each hook only the fields of its own address family, one word at a time.
/// That is why the family is a constant, and why each access is volatile.
pub struct Call<const V6: bool>(pub SockAddrContext);

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    pub fn endpoint(&self) -> Endpoint {
        let raw = self.0.sock_addr;
        // SAFETY: the context is valid while the program runs.
        unsafe {
            let port = u16::from_be(read_volatile(&raw const (*raw).user_port) as u16);
            if !V6 {
                return Endpoint::v4(read_volatile(&raw const (*raw).user_ip4), port);
            }
            let address = [
                read_volatile(&raw const (*raw).user_ip6[0]),
                read_volatile(&raw const (*raw).user_ip6[1]),
                read_volatile(&raw const (*raw).user_ip6[2]),
                read_volatile(&raw const (*raw).user_ip6[3]),
            ];
            Endpoint {
                address,
                port: port.into(),
            }
        }
    }

    #[inline(always)]
    pub fn set_endpoint(&self, to: Endpoint) {
        let raw = self.0.sock_addr;
        // SAFETY: the context is valid while the program runs, and these fields are writable.
        unsafe {
            write_volatile(&raw mut (*raw).user_port, (to.port as u16).to_be().into());
            if V6 {
                write_volatile(&raw mut (*raw).user_ip6[0], to.address[0]);
                write_volatile(&raw mut (*raw).user_ip6[1], to.address[1]);
                write_volatile(&raw mut (*raw).user_ip6[2], to.address[2]);
                write_volatile(&raw mut (*raw).user_ip6[3], to.address[3]);
            } else {
                write_volatile(&raw mut (*raw).user_ip4, to.address[3]);
            }
        }
    }

    #[inline(always)]
    pub fn protocol(&self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (*self.0.sock_addr).protocol }
    }

    #[inline(always)]
    pub fn socket(&self) -> *mut bpf_sock {
        // SAFETY: the context is valid while the program runs, and the union has one member.
        unsafe { (*self.0.sock_addr).__bindgen_anon_1.sk }
    }
}
