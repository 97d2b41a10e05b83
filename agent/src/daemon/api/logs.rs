//! The handlers under `/v1/logs`, which give an operator the bytes of the workspace's audit logs.
//!
//! The names and doc comments of the types are published in `docs/openapi.json`.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::Call,
    problem::{Problem, ProblemCode},
    types::Nothing,
};
use crate::{files, runs::StateDir, text::Name};

const MAX_PIECE_BYTES: u64 = 1 << 20;

/// The audit logs of the caller's workspace.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Logs {
    pub workspace: Name,
    pub ids: Vec<Name>,
    /// The key that verifies them, in PEM.
    pub public_key: String,
}

/// The query of a request for a piece of an audit log.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogFrom {
    /// In bytes.
    pub offset: u64,
}

/// Up to 1 MiB of an audit log, exactly as it is stored, so that it can be verified.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LogPiece {
    /// In base64. Empty when there is no more yet.
    pub bytes: String,
}

pub fn list(call: &Call, _: Nothing) -> Result<Logs, Problem> {
    let node = call.node();
    Ok(Logs {
        workspace: call.workspace().clone(),
        ids: files::names_in(&node.stores.state_dir.runs(call.workspace()))?,
        public_key: node.log_settings().key.public().to_pem(),
    })
}

pub fn read(call: &Call, request: LogFrom) -> Result<LogPiece, Problem> {
    let id = call.target_name()?;
    let folder = call.node().stores.state_dir.run(call.workspace(), &id);
    let opened = File::open(StateDir::audit_log_path(&folder));
    let Some(mut file) = files::if_present(opened)? else {
        return Err(ProblemCode::NotFound.with_message(format!(
            "there is no log for `{id}`: `postern audit list` shows those there are"
        )));
    };
    file.seek(SeekFrom::Start(request.offset))
        .map_err(|_| ProblemCode::Invalid.with_message("the offset is out of range"))?;
    let mut bytes = Vec::new();
    file.take(MAX_PIECE_BYTES).read_to_end(&mut bytes)?;
    Ok(LogPiece {
        bytes: BASE64_STANDARD.encode(bytes),
    })
}
