//! Reading the original destination, which `sock_ops` writes into a TCP option of the SYN.
//! In a gateway, it is the accepted socket's own address.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
};

use nix::sys::socket::{getsockopt, sockopt::IpTransparent};
use postern_common::DESTINATION_OPTION;

use crate::sys;

/// The longest IPv4 and TCP headers together.
const MAX_SYN_HEADER_BYTES: usize = 120;
const IPV6_HEADER_BYTES: usize = 40;
const IPV6_NEXT_HEADER_OFFSET: usize = 6;
const TCP_PROTOCOL: u8 = 6;
const TCP_FIXED_HEADER_BYTES: usize = 20;
/// The upper four bits of this byte are the length of the TCP header, in 32-bit words.
const TCP_HEADER_LENGTH_OFFSET: usize = 12;
const TCP_OPTION_END: u8 = 0;
const TCP_OPTION_NOP: u8 = 1;

/// Where the client meant to connect, or `None` if no lock steered it here.
pub fn original_destination(accepted: impl AsFd) -> Option<SocketAddr> {
    // Only a gateway's listener is transparent, and only the run's veth leads to it. The SYN's
    // options are not read there, as the sandbox wrote them.
    if getsockopt(&accepted, IpTransparent).ok()? {
        return rustix::net::getsockname(&accepted).ok()?.try_into().ok();
    }
    let mut buffer = [0; MAX_SYN_HEADER_BYTES];
    destination_in(sys::saved_syn(accepted, &mut buffer).ok()?)
}

fn destination_in(syn: &[u8]) -> Option<SocketAddr> {
    let mut options = tcp_options(syn)?;
    loop {
        // An option is its kind, its whole length, and its data. Only the first two kinds differ.
        let length = match *options {
            [TCP_OPTION_END, ..] => return None,
            [TCP_OPTION_NOP, ..] => 1,
            [_, length, ..] if length >= 2 => usize::from(length),
            _ => return None,
        };
        let (option, rest) = options.split_at_checked(length)?;
        if let [DESTINATION_OPTION, _, port_high, port_low, address @ ..] = option {
            let port = u16::from_be_bytes([*port_high, *port_low]);
            return Some(SocketAddr::new(parse_address(address)?, port));
        }
        options = rest;
    }
}

/// The TCP options of a packet that starts with its IP header.
fn tcp_options(packet: &[u8]) -> Option<&[u8]> {
    let first_byte = *packet.first()?;
    let ip_version = first_byte >> 4;
    let ip_header_bytes = match ip_version {
        4 => usize::from(first_byte & 0xf) * 4,
        // The client controls extension headers, so a packet that has any is not read.
        6 if packet.get(IPV6_NEXT_HEADER_OFFSET) == Some(&TCP_PROTOCOL) => IPV6_HEADER_BYTES,
        _ => return None,
    };
    let tcp = packet.get(ip_header_bytes..)?;
    let tcp_header_bytes = usize::from(tcp.get(TCP_HEADER_LENGTH_OFFSET)? >> 4) * 4;
    tcp.get(TCP_FIXED_HEADER_BYTES..tcp_header_bytes)
}

fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    if let Ok(v4) = <[u8; 4]>::try_from(bytes) {
        return Some(v4.into());
    }
    let v6 = <[u8; 16]>::try_from(bytes).ok()?;
    Some(v6.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn syn(options: &[u8]) -> Vec<u8> {
        let mut headers = vec![0; 40];
        headers[0] = 0x45;
        headers[32] = (5 + options.len() as u8 / 4) << 4;
        [&headers, options].concat()
    }

    #[test]
    fn only_an_option_of_its_own_counts() {
        let option = [DESTINATION_OPTION, 8, 1, 187, 198, 18, 0, 2];
        let steered = syn(&[&[2, 4, 5, 180, 1, 3, 3, 7][..], &option].concat());
        assert_eq!(destination_in(&steered), "198.18.0.2:443".parse().ok());
        assert!((0..steered.len()).all(|length| destination_in(&steered[..length]).is_none()));
        // Inside a Fast Open cookie, whose bytes a server on the run's loopback chooses.
        assert_eq!(
            destination_in(&syn(&[&[34, 10][..], &option, &[1, 1]].concat())),
            None
        );
        assert_eq!(destination_in(&syn(&[2, 0, 0, 0])), None);
    }
}
