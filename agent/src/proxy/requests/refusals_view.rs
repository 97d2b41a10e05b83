//! What `/refusals` tells a run: what it was refused lately, and what its user can do about that.
//!
//! Each reason is a fixed sentence. A record's detail, its rule and the addresses that Postern
//! resolved stay in the audit log.

use serde_json::{Value, json};

use crate::{audit::RecentRefusal, policy::BoundPolicy, proxy::run_proxy::RunProxy};

pub fn describe(proxy: &RunProxy, policy: &BoundPolicy) -> Value {
    let refusals: Vec<Value> = proxy
        .audit()
        .recent_refusals()
        .iter()
        .map(|refusal| describe_one(refusal, proxy, policy))
        .collect();
    json!({"version": 1, "refusals": refusals})
}

fn describe_one(refusal: &RecentRefusal, proxy: &RunProxy, policy: &BoundPolicy) -> Value {
    let mut view = json!({
        "number": refusal.number,
        "count": refusal.count,
        "subject": refusal.attempt.subject(),
        "code": refusal.code.code(),
        "message": refusal.code.to_string(),
    });
    let is_pod = proxy.gate.load().is_some();
    view["remedy"] = match refusal.allowance(policy) {
        Ok(allowance) if is_pod => format!("The pod's policy would have to allow {allowance}."),
        Ok(allowance) => format!(
            "Ask your user to run `postern allow {} --run {}` in another terminal. It allows \
             {allowance}.",
            refusal.number,
            proxy.audit().name().run_id(),
        ),
        Err(reason) => format!("`postern allow` does not apply: {reason}."),
    }
    .into();
    view
}
