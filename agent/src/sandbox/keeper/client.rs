//! The caller's side of the connection to a keeper.

use std::{
    io,
    net::Shutdown,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::messages::{Order, VERSION};
use crate::sandbox::control::{self, Blueprint};

/// A connection to a keeper. Dropping it waits until the keeper has removed the sandbox.
pub struct KeeperClient(UnixStream);

/// What the keeper hands over once the sandbox is built.
pub struct Started {
    pub pid: i32,
    pub init_socket: UnixStream,
    pub terminal: Option<OwnedFd>,
}

impl KeeperClient {
    pub fn connect(
        socket: &Path,
        blueprint: Blueprint,
        streams: [BorrowedFd; 3],
    ) -> Result<(Self, Started)> {
        let connection = UnixStream::connect(socket).with_context(|| {
            format!(
                "this needs root, or a daemon that knows you. Run `sudo postern setup` once, or \
                 put sudo before this command: cannot reach {}",
                socket.display()
            )
        })?;
        let client = Self(connection);
        let version: u32 = control::receive_answer(&client.0)?;
        ensure!(
            version == VERSION,
            "the daemon is another version of Postern: run `sudo postern setup` again"
        );

        // This fails if the keeper has refused already, and its answer then says why.
        if control::send_descriptors(&client.0, &streams).is_ok() {
            let _ = control::send(&client.0, &blueprint);
        }
        let pid = control::receive_answer(&client.0)?;
        let mut descriptors = control::receive_descriptors(&client.0)?.into_iter();
        let started = Started {
            pid,
            init_socket: descriptors.next().context("the sandbox is gone")?.into(),
            terminal: descriptors.next(),
        };
        Ok((client, started))
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.order(&Order::SetFrozen(is_frozen))
    }

    pub fn kill(&self) {
        // This fails only if the keeper is dead, and the kernel has then killed init.
        let _ = self.order(&Order::Kill);
    }

    fn order(&self, order: &Order) -> Result<()> {
        control::send(&self.0, order)?;
        control::receive_answer(&self.0)
    }
}

impl Drop for KeeperClient {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
        let _ = io::copy(&mut &self.0, &mut io::sink());
    }
}
