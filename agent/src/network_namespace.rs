//! Making sockets in a run's network namespace.

use std::{io, os::fd::BorrowedFd, thread};

use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Does `work` in `netns`, on a thread that then ends, so that nothing else is ever done there.
pub fn in_network_namespace<T: Send>(
    netns: BorrowedFd,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    on_own_thread(|| {
        move_into_link_name_space(netns, Some(LinkNameSpaceType::Network))?;
        work()
    })
}

/// Does `work` in a new network namespace, which lasts as long as what `work` opens in it.
pub fn in_new_network_namespace<T: Send>(
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_NEWNET)?;
        work()
    })
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, work)?;
        worker
            .join()
            .map_err(|_| io::Error::other("its thread failed"))?
    })
}
