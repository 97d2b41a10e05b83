//! `postern secret`: manages the daemon's encrypted store of secrets.

use std::{
    io,
    io::{BufRead, IsTerminal, Read},
};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use http::Method;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

use super::{
    arguments::FormatArguments,
    client::Client,
    output::{print_json, print_line, print_notice},
};
use crate::{
    credentials::{Secret, StoredSecret},
    daemon::api::{Nothing, Rotation, SetSecret},
    text::{self, Name},
};

/// The subcommands of `postern secret`.
#[derive(Subcommand)]
pub enum Command {
    /// Store a secret, whose value is read from standard input. It can never be read back
    Set { name: Name },
    /// List the workspace's secrets
    List(FormatArguments),
    /// Remove a secret. Requests that need it are then refused
    Rm { name: Name },
    /// Encrypt every secret and CA key again, with a new master key
    RotateKey,
}

pub fn secret(command: &Command, client: Client) -> Result<()> {
    match command {
        Command::Set { name } => set(&client, name),
        Command::List(format) => list(&client, format),
        Command::Rm { name } => remove(&client, name),
        Command::RotateKey => rotate_key(&client),
    }
}

fn set(client: &Client, name: &Name) -> Result<()> {
    let value = text::decode(&read_value()?)
        .ok()
        .context("the value is not text")?
        .into();
    let path = format!("/v1/secrets/{name}");
    let _: Nothing = client.call(Method::PUT, &path, &SetSecret { value })?;
    Ok(())
}

/// Reads all of standard input or, from a terminal, one line with echo turned off.
fn read_value() -> Result<Zeroizing<Vec<u8>>> {
    let stdin = io::stdin();
    // The buffer never grows, which would leave a copy of the secret behind.
    let mut value = Zeroizing::new(Vec::with_capacity(Secret::MAX_INPUT_BYTES + 1));
    let mut input = stdin.lock().take(Secret::MAX_INPUT_BYTES as u64);
    if !stdin.is_terminal() {
        input.read_to_end(&mut value)?;
        return Ok(value);
    }

    let original_settings = tcgetattr(&stdin)?;
    let mut without_echo = original_settings.clone();
    without_echo.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&stdin, OptionalActions::Now, &without_echo)?;
    print_notice("type the value, which is not shown, and then Enter");
    let read_result = input.read_until(b'\n', &mut value);
    // Echo comes back even if reading failed.
    tcsetattr(&stdin, OptionalActions::Now, &original_settings)?;
    read_result?;
    Ok(value)
}

fn list(client: &Client, format: &FormatArguments) -> Result<()> {
    let secrets: Vec<StoredSecret> = client.get("/v1/secrets")?;
    if format.json {
        return print_json(&secrets);
    }
    for secret in secrets {
        let mut row = format!("{:24}  {}  ", secret.name, secret.value);
        if let Some(time) = secret.updated_at
            && let Some(operator) = secret.updated_by
        {
            row += &format!("set {time} by {operator}");
        }
        if !secret.usable {
            row += "  CANNOT BE DECRYPTED";
        }
        print_line(row)?;
    }
    Ok(())
}

fn remove(client: &Client, name: &Name) -> Result<()> {
    let _: Nothing = client.call(Method::DELETE, &format!("/v1/secrets/{name}"), &Nothing {})?;
    Ok(())
}

fn rotate_key(client: &Client) -> Result<()> {
    let rotation: Rotation = client.call(Method::POST, "/v1/master-key/rotate", &Nothing {})?;
    let undecryptable = rotation.unopened;
    ensure!(
        undecryptable == 0,
        "{undecryptable} item(s) cannot be decrypted, so the old keys are kept: remove or replace \
         those, and rotate again"
    );
    print_line("everything is sealed with the new key, and the old one is gone")
}
