//! Requests to the kernel over routing netlink, and their answers.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const EXCLUSIVE: u16 = libc::NLM_F_EXCL as u16;
pub const DUMP: u16 = libc::NLM_F_DUMP as u16;

const MESSAGE_HEADER_BYTES: usize = 16;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
const ALIGNMENT: usize = 4;
/// The kernel fills at most this much at once.
const RECEIVE_BUFFER_BYTES: usize = 32 << 10;

/// A fixed header followed by attributes, as in a request or in an attribute that holds others.
#[derive(Default)]
pub struct Body(Vec<u8>);

impl Body {
    pub fn new(header: &[u8]) -> Self {
        Self(header.to_vec())
    }

    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let length = (ATTRIBUTE_HEADER_BYTES + value.len()) as u16;
        self.0.extend(length.to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
        self
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, value: Self) -> Self {
        self.bytes(kind, &value.0)
    }
}

/// The attributes of an answer, or those inside another attribute.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub fn after(header_bytes: usize, answer: &'a [u8]) -> Self {
        Self(answer.get(header_bytes..).unwrap_or_default())
    }

    pub fn bytes(self, wanted: u16) -> Option<&'a [u8]> {
        let mut rest = self.0;
        loop {
            let length = usize::from(u16_at(rest, 0)?);
            let kind = u16_at(rest, 2)? & libc::NLA_TYPE_MASK as u16;
            let value = rest.get(ATTRIBUTE_HEADER_BYTES..length)?;
            if kind == wanted {
                return Some(value);
            }
            rest = rest.get(length.next_multiple_of(ALIGNMENT)..)?;
        }
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        u32_at(self.bytes(kind)?, 0)
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        str::from_utf8(self.bytes(kind)?.strip_suffix(&[0])?).ok()
    }

    /// Empty if there is no such attribute.
    pub fn nested(self, kind: u16) -> Self {
        Self(self.bytes(kind).unwrap_or_default())
    }
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn malformed() -> io::Error {
    io::Error::other("the kernel's answer over netlink cannot be read")
}

/// A netlink socket. It acts on the network namespace in which it was opened, from any thread.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let family = AddressFamily::NETLINK;
        let socket = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        Ok(Self(socket))
    }

    /// Sends one request, and returns the body of each message in the answer.
    pub fn request(&mut self, kind: u16, flags: u16, body: Body) -> io::Result<Vec<Vec<u8>>> {
        let length = (MESSAGE_HEADER_BYTES + body.0.len()) as u32;
        let flags = flags | (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let sequence_and_port = [0; 8];
        let request = [
            &length.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &sequence_and_port,
            &body.0,
        ];
        rustix::net::send(&self.0, &request.concat(), SendFlags::empty())?;
        self.read_answer()
    }

    fn read_answer(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        let mut buffer = vec![0; RECEIVE_BUFFER_BYTES];
        loop {
            // The kernel has answered by the time that `send` returns, so this never has to wait.
            let (received, _) = rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::DONTWAIT)?;
            let mut rest = buffer.get(..received).ok_or_else(malformed)?;
            while !rest.is_empty() {
                let message = Message::take(&mut rest).ok_or_else(malformed)?;
                if message.flags & libc::NLM_F_DUMP_INTR != 0 {
                    return Err(io::Error::other("the interfaces changed meanwhile"));
                }
                if !matches!(message.kind, libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                    bodies.push(message.body.to_vec());
                    continue;
                }
                // Both of these end the answer, with zero or a negated error number.
                return match u32_at(message.body, 0).ok_or_else(malformed)? {
                    0 => Ok(bodies),
                    code => Err(io::Error::from_raw_os_error(code.wrapping_neg() as i32)),
                };
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

struct Message<'a> {
    kind: i32,
    flags: i32,
    body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Takes the first message off `bytes`.
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32_at(bytes, 0)? as usize;
        let message = Self {
            kind: u16_at(bytes, 4)?.into(),
            flags: u16_at(bytes, 6)?.into(),
            body: bytes.get(MESSAGE_HEADER_BYTES..length)?,
        };
        let next = length.next_multiple_of(ALIGNMENT);
        *bytes = bytes.get(next..).unwrap_or_default();
        Some(message)
    }
}
