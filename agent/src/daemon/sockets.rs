//! Binds the daemon's Unix sockets and its TCP ports.

use std::{
    fs,
    fs::Permissions,
    io,
    net::SocketAddr,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixStream,
    },
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::{TcpListener, UnixListener},
    runtime::Runtime,
};

use crate::config::Config;

/// Binds `address`, if one is configured. `purpose` names the port in an error.
pub fn bind_tcp(
    address: Option<SocketAddr>,
    purpose: &str,
    runtime: &Runtime,
) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = runtime
        .block_on(TcpListener::bind(address))
        .with_context(|| format!("cannot serve {purpose} on {address}"))?;
    Ok(Some(listener))
}

/// Binds a Unix socket for operators, in place of any that a dead daemon left behind.
pub fn bind_unix(path: &Path, config: &Config) -> Result<UnixListener> {
    replace_socket(path, config).with_context(|| format!("cannot listen on {}", path.display()))
}

fn replace_socket(path: &Path, config: &Config) -> Result<UnixListener> {
    ensure!(
        UnixStream::connect(path).is_err(),
        "another daemon is listening there"
    );
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if let Ok(existing) = path.symlink_metadata()
        && existing.file_type().is_socket()
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    set_permissions(path, config)?;
    Ok(listener)
}

/// Lets every user connect to the socket, unless only root is an operator. Each call is
/// authenticated whatever the mode.
pub fn set_permissions(path: &Path, config: &Config) -> io::Result<()> {
    let only_root = config
        .operators
        .iter()
        .all(|operator| operator.uid == Some(0) && operator.token_sha256.is_none());
    let mode = if only_root { 0o600 } else { 0o666 };
    fs::set_permissions(path, Permissions::from_mode(mode))
}
