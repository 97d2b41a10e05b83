//! Reading an Ethernet frame's headers.

use aya_ebpf::programs::TcContext;
use postern_common::{Address, MacAddress};

use crate::{IPPROTO_TCP, IPPROTO_UDP, endpoint::Endpoint, headers};

pub const ETHERNET_BYTES: usize = 14;
pub const IPV6_BYTES: usize = 40;
const IPV4_BYTES: usize = 20;
const SOURCE_MAC_OFFSET: usize = 6;
const ETHER_TYPE_OFFSET: usize = 12;

pub const ETHER_TYPE_ARP: u16 = 0x0806;
const ETHER_TYPE_IPV4: u16 = 0x0800;
const ETHER_TYPE_IPV6: u16 = 0x86dd;

pub const IPPROTO_ICMPV6: u32 = 58;

/// The hardware address that a sandbox is given for every other host. It is locally administered.
pub const GATEWAY_MAC: MacAddress = [0x02, 0x50, 0x53, 0x54, 0x00, 0x01];

/// The index of the interface whose filter is running.
#[inline(always)]
pub fn ifindex(frame: &TcContext) -> u32 {
    // SAFETY: the context is valid while the program runs.
    unsafe { (*frame.skb.skb).ifindex }
}

/// `None` for a frame with a VLAN tag, which the kernel keeps apart from the frame's bytes.
#[inline(always)]
pub fn ether_type(frame: &TcContext) -> Option<u16> {
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*frame.skb.skb).vlan_present } != 0 {
        return None;
    }
    frame.load(ETHER_TYPE_OFFSET).ok().map(u16::from_be)
}

#[inline(always)]
pub fn source_mac(frame: &TcContext) -> Option<MacAddress> {
    frame.load(SOURCE_MAC_OFFSET).ok()
}

#[inline(always)]
pub fn set_macs(frame: &TcContext, source: MacAddress, destination: MacAddress) -> Option<()> {
    frame.store(0, &[destination, source], 0).ok()
}

/// The fields of an IP packet's headers that the filters need.
#[derive(Default)]
pub struct Packet {
    pub source: Endpoint,
    pub destination: Endpoint,
    pub protocol: u32,
    /// TCP's flags. For other protocols, the first byte after the IP header, such as ICMP's type.
    pub flags_or_type: u32,
}

impl Packet {
    /// `None` for anything that the kernel could read in another way than this does.
    #[inline(always)]
    pub fn read(frame: &TcContext) -> Option<Self> {
        match ether_type(frame)? {
            ETHER_TYPE_IPV4 => Self::read_v4(frame)?.with_transport(frame, IPV4_BYTES),
            ETHER_TYPE_IPV6 => Self::read_v6(frame)?.with_transport(frame, IPV6_BYTES),
            _ => None,
        }
    }

    #[inline(always)]
    fn read_v4(frame: &TcContext) -> Option<Self> {
        const VERSION_4_WITHOUT_OPTIONS: u32 = 0x45;
        const MORE_FRAGMENTS_AND_OFFSET: u32 = 0x3fff;
        let header: [u32; 5] = frame.load(ETHERNET_BYTES).ok()?;
        if u32::from_be(header[0]) >> 24 != VERSION_4_WITHOUT_OPTIONS
            || u32::from_be(header[1]) & MORE_FRAGMENTS_AND_OFFSET != 0
        {
            return None;
        }
        Some(Self {
            source: Endpoint::v4(header[3], 0),
            destination: Endpoint::v4(header[4], 0),
            protocol: (u32::from_be(header[2]) >> 16) & 0xff,
            flags_or_type: 0,
        })
    }

    /// An extension header counts as the packet's protocol, which no filter then passes.
    #[inline(always)]
    fn read_v6(frame: &TcContext) -> Option<Self> {
        let next_header: u8 = frame.load(ETHERNET_BYTES + 6).ok()?;
        let [source, destination]: [Address; 2] = frame.load(ETHERNET_BYTES + 8).ok()?;
        let packet = Self {
            source: Endpoint {
                address: source,
                port: 0,
            },
            destination: Endpoint {
                address: destination,
                port: 0,
            },
            protocol: next_header.into(),
            flags_or_type: 0,
        };
        // An IPv4-mapped address would be taken for the IPv4 address.
        let is_mapped = packet.source.as_v4().is_some() || packet.destination.as_v4().is_some();
        (!is_mapped).then_some(packet)
    }

    #[inline(always)]
    fn with_transport(mut self, frame: &TcContext, ip_header_bytes: usize) -> Option<Self> {
        const TCP_FLAGS_OFFSET: usize = 13;
        let transport = ETHERNET_BYTES + ip_header_bytes;
        if matches!(self.protocol, IPPROTO_TCP | IPPROTO_UDP) {
            let [source, destination]: [u16; 2] = frame.load(transport).ok()?;
            self.source.port = u16::from_be(source).into();
            self.destination.port = u16::from_be(destination).into();
        }
        let offset = match self.protocol {
            IPPROTO_TCP => transport + TCP_FLAGS_OFFSET,
            _ => transport,
        };
        self.flags_or_type = frame.load::<u8>(offset).ok()?.into();
        Some(self)
    }

    /// Whether this is a TCP segment other than the SYN that opens a connection.
    #[inline(always)]
    pub fn continues_connection(&self) -> bool {
        self.protocol == IPPROTO_TCP && headers::is_reply(self.flags_or_type)
    }

    #[inline(always)]
    pub fn is_discovery(&self) -> bool {
        headers::is_discovery(self.protocol, self.flags_or_type)
    }
}
