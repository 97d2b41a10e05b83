//! What an origin said that it did with a push or a pull request. It is an outcome's `about`.

use serde::{Deserialize, Serialize};

/// The origin's word on a request whose HTTP status does not tell all.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Receipt {
    Push(PushReport),
    PullRequest(Opened),
    MergeRequest(Opened),
}

/// The refs of one push, by what the origin did with them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PushReport {
    pub accepted: Vec<String>,
    pub rejected: Vec<String>,
}

/// A pull request or a merge request that now exists.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    /// Its web page, if the origin named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
