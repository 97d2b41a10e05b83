//! The handlers under `/v1/secrets` and `/v1/master-key`.
//!
//! A change reaches live runs before the call returns.

use std::sync::Arc;

use super::{
    call::Call,
    problem::{Problem, ProblemCode},
    types::{Nothing, Rotation, SetSecret},
};
use crate::{
    credentials::{MasterKeys, Secret, StoredSecret},
    runs::{Node, restore},
    text::{Name, mask_token},
};

pub fn list(call: &Call, _: Nothing) -> Result<Vec<StoredSecret>, Problem> {
    let store = &call.node().stores.secrets;
    Ok(store.list(call.workspace())?)
}

pub fn set(call: &Call, request: SetSecret) -> Result<Nothing, Problem> {
    let name = call.name_to_store()?;
    let secret = Secret::new(request.value.as_bytes()).map_err(|reason| {
        ProblemCode::Invalid.with_message(format!("the value cannot be a secret: {reason}"))
    })?;
    let store = &call.node().stores.secrets;
    store.set(call.workspace(), &name, &secret, &call.operator.name)?;
    call.refresh_workspace_runs()?;
    Ok(Nothing {})
}

pub fn remove(call: &Call, _: Nothing) -> Result<Nothing, Problem> {
    let name = call.target_name()?;
    let store = &call.node().stores.secrets;
    let existed = store.remove(call.workspace(), &name)?;
    if !existed {
        let message = format!("there is no secret `{}`", mask_token(name.as_str()));
        return Err(ProblemCode::NotFound.with_message(message));
    }
    call.refresh_workspace_runs()?;
    Ok(Nothing {})
}

/// Encrypts every stored secret, and every run's CA key, with a new master key.
pub fn rotate_master_key(call: &Call, _: Nothing) -> Result<Rotation, Problem> {
    if *call.workspace() != Name::default_workspace() {
        return Err(ProblemCode::Forbidden.with_message(
            "the master key is the node's: only an admin of the default workspace may rotate it",
        ));
    }
    let node = call.node();
    let key_file = node.stores.secrets.master_key_file();
    // The new key is on the disk before it encrypts anything.
    let keys = Arc::new(MasterKeys::read(key_file)?.with_new_key()?);
    keys.save(key_file)?;

    let mut not_resealed = node.stores.secrets.reseal(&keys)?;
    // These first, because a run leaves them only after it has joined the other two kinds.
    not_resealed += node.runs.unreadable.count();
    not_resealed += restore::reseal_dormant(node, &keys)?;
    not_resealed += reseal_locked_runs(node, keys)?;

    // The old keys stay until nothing needs them.
    if not_resealed == 0 {
        let keys = MasterKeys::read(key_file)?;
        keys.without_old_keys().save(key_file)?;
    }
    Ok(Rotation {
        unopened: not_resealed,
    })
}

/// Returns how many runs still need an old key.
fn reseal_locked_runs(node: &Node, keys: Arc<MasterKeys>) -> anyhow::Result<usize> {
    let runs = node.runs.durable();
    let mut not_resealed = runs.len();
    for result in node.workers.map(runs, move |run| run.reseal(&keys)) {
        let is_resealed = result?;
        if is_resealed {
            not_resealed -= 1;
        }
    }
    Ok(not_resealed)
}
