//! The messages on the Unix socket between Postern and a sandbox's init process.
//!
//! 1. The parent sends the descriptors of the three standard streams, and then a [`Setup`].
//! 2. Init builds the sandbox, and sends an [`Answer`]. If it succeeded, it then sends the
//!    descriptor of its terminal, or none.
//! 3. Once the lock is on, the parent sends a [`Start`].
//! 4. Each later message of the parent is the number of a signal for the command. Each later message
//!    of init is an [`Event`].
//!
//! Apart from the descriptors, each message is a length and that many bytes of JSON.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    io::{IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{mount_plan::MountPlan, user::User};

/// Room for the three standard streams.
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(3));
/// Room for the longest command line that Linux allows, with each byte written as a number.
const MAX_MESSAGE_BYTES: u32 = 32 << 20;

/// What runs in a sandbox.
#[derive(Serialize, Deserialize)]
pub enum Job {
    /// A program and its arguments.
    Command(Vec<OsString>),
    /// The canary's checks.
    Probe,
}

/// The description of a sandbox.
#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    pub user: User,
    pub mounts: MountPlan,
    pub job: Job,
}

/// Who wrote a blueprint, which decides what its paths may lead to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    /// Root may share what the user could not reach.
    Root,
    /// Every path is resolved with the user's own rights.
    User,
}

/// The message that tells init what sandbox to build.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub cgroup: PathBuf,
    pub author: Author,
    pub blueprint: Blueprint,
}

/// The message that tells init to start the job.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub environment: Vec<(OsString, OsString)>,
    /// The contents of the mount plan's provided files, in hex.
    pub files: BTreeMap<String, String>,
}

/// What init tells about a job that has started.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// A signal such as Ctrl-Z's has stopped the command.
    Stopped,
    /// The job has ended with this exit status, or init has failed.
    Ended(Answer<u8>),
}

/// A result as it crosses a socket, with the error as text.
pub type Answer<T> = Result<T, String>;

pub fn to_answer<T>(result: Result<T>) -> Answer<T> {
    result.map_err(|error| format!("{error:#}"))
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len())?.to_be_bytes();
    socket
        .write_all(&[&length, json.as_slice()].concat())
        .context("the sandbox is gone")
}

/// Reads nothing beyond the message, as a later byte may carry descriptors.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> Result<T> {
    let mut length = [0; 4];
    socket
        .read_exact(&mut length)
        .context("the sandbox is gone")?;
    let length = u32::from_be_bytes(length);
    ensure!(length <= MAX_MESSAGE_BYTES, "the message is too large");
    let mut json = Vec::new();
    socket.take(length.into()).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Receives an [`Answer`], and turns a refusal into an error.
pub fn receive_answer<T: DeserializeOwned>(socket: &UnixStream) -> Result<T> {
    receive::<Answer<T>>(socket)?.map_err(|message| anyhow!(message))
}

pub fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    // Descriptors cannot be sent without at least one byte of data.
    let data = [IoSlice::new(&[0])];
    sendmsg(socket, &data, &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive_descriptors(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let received = recvmsg(socket, &mut data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut descriptors = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok(descriptors)
}

/// Receives a command's standard input, output and error.
pub fn receive_streams(socket: &UnixStream) -> Result<[OwnedFd; 3]> {
    let descriptors = receive_descriptors(socket)?;
    <[OwnedFd; 3]>::try_from(descriptors).map_err(|_| anyhow!("three streams were expected"))
}
