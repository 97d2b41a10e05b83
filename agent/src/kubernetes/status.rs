//! Reporting in each resource's status whether it is valid.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use kube::{
    ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::Notify;

use super::{
    admission::Admission,
    mirror::{CREDENTIALS, Kind, POLICIES},
    resources::{in_one_line, read_credential},
};

/// After a failed write, or with nothing new.
const RETRY: Duration = Duration::from_secs(30);
/// So that a burst of changes is one round.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn report(admission: Arc<Admission>, changed: Arc<Notify>) {
    let Admission { resources, context, .. } = &*admission;
    loop {
        let _ = tokio::time::timeout(RETRY, changed.notified()).await;
        tokio::time::sleep(PAUSE).await;
        if !resources.is_filled() {
            continue;
        }
        for policy in resources.policies.all() {
            let problem =
                resources.policy(&policy.namespace().unwrap_or_default(), &policy.name_any(), context).err();
            write(&admission, POLICIES, &policy, problem).await;
        }
        for credential in resources.credentials.all() {
            let mistakes =
                read_credential(&credential.name_any(), credential.data["spec"].clone(), context).err();
            write(&admission, CREDENTIALS, &credential, mistakes.as_ref().map(in_one_line)).await;
        }
    }
}

async fn write(admission: &Admission, kind: Kind, object: &DynamicObject, problem: Option<String>) {
    let (status, reason) = if problem.is_none() { ("True", "Valid") } else { ("False", "Invalid") };
    let (old, now) =
        (&object.data["status"]["conditions"][0], humantime::format_rfc3339_seconds(SystemTime::now()));
    let condition = json!({
        "type": "Valid",
        "status": status,
        "reason": reason,
        "message": problem.unwrap_or_default(),
        "observedGeneration": object.metadata.generation,
        "lastTransitionTime": if old["status"] == status { old["lastTransitionTime"].clone() } else { now.to_string().into() },
    });
    if condition != *old {
        let (api, patch) = (
            kind.api(&admission.client, object.namespace().as_deref()),
            json!({"status": {"conditions": [condition]}}),
        );
        if let Err(error) =
            api.patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
        {
            tracing::warn!("cannot write the status of {}: {error}", object.name_any());
        }
    }
}
