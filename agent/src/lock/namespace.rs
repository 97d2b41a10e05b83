//! Making sockets in a run's network namespace.

use std::{io, os::fd::BorrowedFd, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Does `work` in `netns`, on a thread that then ends, so that nothing else is ever done there.
pub fn in_network_namespace<T: Send>(
    netns: BorrowedFd,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let enter_and_work = || {
        move_into_link_name_space(netns, Some(LinkNameSpaceType::Network))?;
        work()
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, enter_and_work)?;
        worker
            .join()
            .map_err(|_| io::Error::other("its thread failed"))?
    })
}
