//! Attaching programs to an interface as classic `tc` filters, which every supported kernel has.
//!
//! A filter belongs to its interface, so it outlives Postern without being pinned.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use aya::programs::{ProgramError, SchedClassifier, TcAttachType};

use crate::netlink::{
    self, Attributes, Body, CREATE, DUMP, EXCLUSIVE, Netlink, interfaces::Interface,
};

/// The name of each of Postern's filters, as `tc filter show` prints it.
const NAME: &str = "postern";
/// The priority that runs first, and the protocol that matches every frame.
const FIRST_FOR_ALL_FRAMES: u32 = (1 << 16) | (libc::ETH_P_ALL as u16).to_be() as u32;
/// Far from the handles that other programs choose, as one that reuses a handle replaces a filter.
const FIRST_HANDLE: u32 = 0x5053_0000;

/// The size of `struct tcmsg`.
const HEADER_BYTES: usize = 20;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_PARENT: u32 = 0xffff_fff1;
const TCA_CHAIN: u16 = 11;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_ID: u16 = 11;
const TCA_BPF_FLAG_ACT_DIRECT: u32 = 1;

/// A loaded `tc` program.
pub struct Classifier {
    pub fd: OwnedFd,
    pub id: u32,
}

/// The place on an interface to which a filter attaches. The values are its `tc` parent.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Direction {
    Ingress = 0xffff_fff2,
    Egress = 0xffff_fff3,
}

/// An attached filter, Postern's or another program's.
struct Filter {
    handle: u32,
    is_posterns: bool,
    program_id: Option<u32>,
}

/// Makes `program` the first filter. An earlier one of Postern's goes only after that, so no frame
/// meets neither.
pub fn attach(
    netlink: &mut Netlink,
    ifindex: u32,
    direction: Direction,
    program: &Classifier,
) -> io::Result<()> {
    let present = list(netlink, ifindex, direction)?;
    let is_current = |first: &Filter| first.is_posterns && first.program_id == Some(program.id);
    if present.first().is_some_and(is_current) {
        return Ok(());
    }
    // This keeps a `clsact` that is there, and fails on an `ingress` qdisc, which has no egress.
    let qdisc = header(ifindex, CLSACT_HANDLE, CLSACT_PARENT, 0).text(libc::TCA_KIND, "clsact");
    netlink.request(libc::RTM_NEWQDISC, CREATE, qdisc)?;

    let mut handle = FIRST_HANDLE;
    while present.iter().any(|filter| filter.handle == handle) {
        handle += 1;
    }
    let options = Body::default()
        .number(TCA_BPF_FD, program.fd.as_raw_fd() as u32)
        .text(TCA_BPF_NAME, NAME)
        .number(TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
    // Within a priority, the newest filter runs first.
    let request = own_filter(ifindex, direction, handle).nested(libc::TCA_OPTIONS, options);
    netlink.request(libc::RTM_NEWTFILTER, CREATE | EXCLUSIVE, request)?;
    remove_own(netlink, ifindex, direction, &present)
}

pub fn detach(netlink: &mut Netlink, ifindex: u32, direction: Direction) -> io::Result<()> {
    let present = list(netlink, ifindex, direction)?;
    remove_own(netlink, ifindex, direction, &present)
}

/// Whether a filter of Postern's is the first to see each frame of an interface of the node, in
/// both directions. Whatever ran before it could send the frame on.
pub fn are_first(netlink: &mut Netlink, ifindex: u32) -> io::Result<bool> {
    for direction in [Direction::Ingress, Direction::Egress] {
        let present = list(netlink, ifindex, direction)?;
        if !present.first().is_some_and(|first| first.is_posterns) {
            return Ok(false);
        }
    }
    let interface = Interface::at(netlink, ifindex)?;
    Ok(!interface.has_xdp_program && !has_tcx_program(&interface)?)
}

fn has_tcx_program(interface: &Interface) -> io::Result<bool> {
    for attach_type in [TcAttachType::Ingress, TcAttachType::Egress] {
        match SchedClassifier::query_tcx(&interface.name, attach_type) {
            Ok((_, programs)) if programs.is_empty() => {}
            Ok(_) => return Ok(true),
            // Linux before 6.6 has no tcx.
            Err(ProgramError::SyscallError(error))
                if error.io_error.raw_os_error() == Some(libc::EINVAL) => {}
            Err(ProgramError::SyscallError(error)) => return Err(error.io_error),
            Err(error) => return Err(io::Error::other(error)),
        }
    }
    Ok(false)
}

/// The filters in the order in which they run.
fn list(netlink: &mut Netlink, ifindex: u32, direction: Direction) -> io::Result<Vec<Filter>> {
    // Every frame starts in the chain 0.
    let request = header(ifindex, 0, direction as u32, 0).number(TCA_CHAIN, 0);
    let mut filters = Vec::new();
    for answer in netlink.request(libc::RTM_GETTFILTER, DUMP, request)? {
        let filter = Filter::parse(&answer).ok_or_else(netlink::malformed)?;
        // An entry without a handle only introduces a priority.
        if filter.handle != 0 {
            filters.push(filter);
        }
    }
    Ok(filters)
}

impl Filter {
    fn parse(answer: &[u8]) -> Option<Self> {
        let attributes = Attributes::after(HEADER_BYTES, answer);
        let options = attributes.nested(libc::TCA_OPTIONS);
        let is_posterns = netlink::u32_at(answer, 16)? == FIRST_FOR_ALL_FRAMES
            && attributes.text(libc::TCA_KIND) == Some("bpf")
            && options.text(TCA_BPF_NAME) == Some(NAME);
        Some(Self {
            handle: netlink::u32_at(answer, 8)?,
            is_posterns,
            program_id: options.number(TCA_BPF_ID),
        })
    }
}

fn remove_own(
    netlink: &mut Netlink,
    ifindex: u32,
    direction: Direction,
    filters: &[Filter],
) -> io::Result<()> {
    for filter in filters.iter().filter(|filter| filter.is_posterns) {
        let request = own_filter(ifindex, direction, filter.handle);
        netlink.request(libc::RTM_DELTFILTER, 0, request)?;
    }
    Ok(())
}

fn own_filter(ifindex: u32, direction: Direction, handle: u32) -> Body {
    header(ifindex, handle, direction as u32, FIRST_FOR_ALL_FRAMES).text(libc::TCA_KIND, "bpf")
}

/// `struct tcmsg`. For a filter, `info` is its priority and its protocol.
fn header(ifindex: u32, handle: u32, parent: u32, info: u32) -> Body {
    let family = 0;
    Body::new(bytemuck::bytes_of(&[family, ifindex, handle, parent, info]))
}
