//! The handlers under `/v1/credentials`, for the credentials that a workspace's policies share.
//!
//! A change reaches live runs before the call returns.

use anyhow::Context;
use serde_json::Value;

use super::{
    call::Call,
    input::base_folder,
    problem::{Problem, ProblemCode},
    types::{Nothing, SetCredential},
};
use crate::{
    config::{DefinesCredentials, inline_files},
    document::{self, FieldPath},
    policy::{self, Credential, spec::CredentialSpec},
    runs::SharedCredential,
    text::{Name, mask_token},
};

pub fn list(call: &Call, _: Nothing) -> Result<Vec<SharedCredential>, Problem> {
    let store = &call.node().stores.shared_credentials;
    Ok(store.list(call.workspace())?)
}

pub fn set(call: &Call, request: SetCredential) -> Result<Nothing, Problem> {
    let name = call.name_to_store()?;
    let spec = parse_and_check(call, &name, request)?;
    let store = &call.node().stores.shared_credentials;
    store.set(call.workspace(), &name, spec, &call.operator.name)?;
    call.refresh_workspace_runs()?;
    Ok(Nothing {})
}

fn parse_and_check(
    call: &Call,
    name: &Name,
    request: SetCredential,
) -> Result<CredentialSpec, Problem> {
    let config = &call.node().config();
    let (mut spec, mut diagnostics): (CredentialSpec, _) = match request.definition {
        Value::String(yaml) => document::from_yaml(yaml.as_bytes())?,
        object => document::from_json(object)?,
    };
    let field = FieldPath::root();
    if spec.is_callers_own() {
        diagnostics.add(
            &spec.local_source_field(&field),
            "a caller's secret is for the caller alone to aim",
            "use `store`, `env` or `file`",
        );
    }
    policy::check_shared_credential(&spec, &field, &mut diagnostics);
    policy::check_for_pasted_token(&spec, &field, &mut diagnostics);
    if spec.command().is_some() {
        spec.assign_commands(call.command_owner()?, &mut diagnostics);
    }
    let folder = base_folder(request.folder);
    inline_files(&mut spec, &folder, config, &field, &mut diagnostics);
    // Only the diagnostics matter here. Each policy that names the credential compiles it again.
    Credential::read(
        name.as_str(),
        &spec,
        &config.addresses,
        &field,
        &mut diagnostics,
    );
    Ok(diagnostics.finish(spec)?)
}

pub fn remove(call: &Call, _: Nothing) -> Result<Nothing, Problem> {
    let name = call.target_name()?;
    let store = &call.node().stores.shared_credentials;
    let existed = store.remove(call.workspace(), &name)?;
    if !existed {
        return Err(no_such_credential(&name));
    }
    call.refresh_workspace_runs()?;
    Ok(Nothing {})
}

pub fn disable(call: &Call, _: Nothing) -> Result<Nothing, Problem> {
    let name = call.target_name()?;
    let store = &call.node().stores.shared_credentials;
    if store.get(call.workspace(), &name)?.is_none() {
        return Err(no_such_credential(&name));
    }
    // The runs come first, as the disk may be slow or full.
    store.disable_in_memory(call.workspace(), &name);
    let refreshed = call.refresh_workspace_runs();
    store
        .save_disabled(call.workspace(), &name, &call.operator.name)
        .context("the credential is disabled, but a restart would undo that. Try again")?;
    refreshed?;
    Ok(Nothing {})
}

fn no_such_credential(name: &Name) -> Problem {
    let name = mask_token(name.as_str());
    ProblemCode::NotFound.with_message(format!("there is no credential `{name}`"))
}
