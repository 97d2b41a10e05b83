//! `postern credential`: manages the credentials that the daemon shares within a workspace.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use http::Method;

use super::{
    arguments::FormatArguments,
    client::Client,
    output::{print_json, print_line},
};
use crate::{
    daemon::api::{Nothing, SetCredential},
    policy::spec::CredentialSpec,
    runs::SharedCredential,
    text::{Name, Printable},
};

/// The subcommands of `postern credential`.
#[derive(Subcommand)]
pub enum Command {
    /// Define or replace a credential, from a file with the same keys as a credential in a policy
    Set { name: Name, file: PathBuf },
    /// List the workspace's credentials
    List(FormatArguments),
    /// Switch a credential off. Any operator may do this
    Disable { name: Name },
    /// Remove a credential
    Rm { name: Name },
}

pub fn credential(command: &Command, client: Client) -> Result<()> {
    match command {
        Command::Set { name, file } => set(&client, name, file),
        Command::List(format) => list(&client, format),
        Command::Disable { name } => disable(&client, name),
        Command::Rm { name } => remove(&client, name),
    }
}

fn set(client: &Client, name: &Name, file: &Path) -> Result<()> {
    let path = format!("/v1/credentials/{name}");
    let make_request = |definition, folder| SetCredential { definition, folder };
    let _: Nothing =
        client.send_document::<CredentialSpec, _, _>(Method::PUT, &path, file, make_request)?;
    Ok(())
}

fn list(client: &Client, format: &FormatArguments) -> Result<()> {
    let credentials: Vec<SharedCredential> = client.get("/v1/credentials")?;
    if format.json {
        return print_json(&credentials);
    }
    for credential in &credentials {
        let name = &credential.name;
        let state = if credential.definition.disabled {
            "disabled"
        } else {
            "enabled"
        };
        let hosts = credential.definition.hosts.join(", ");
        print_line(format_args!("{name:24}  {state:8}  {}", Printable(&hosts)))?;
    }
    Ok(())
}

fn disable(client: &Client, name: &Name) -> Result<()> {
    let path = format!("/v1/credentials/{name}/disable");
    let _: Nothing = client.call(Method::POST, &path, &Nothing {})?;
    Ok(())
}

fn remove(client: &Client, name: &Name) -> Result<()> {
    let path = format!("/v1/credentials/{name}");
    let _: Nothing = client.call(Method::DELETE, &path, &Nothing {})?;
    Ok(())
}
