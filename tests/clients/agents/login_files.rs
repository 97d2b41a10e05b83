//! Made-up logins, as the agents store them. Each token that a run must not see holds `REAL-`.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

pub const CLAUDE_FILE: &str = ".claude/.credentials.json";
pub const CODEX_FILE: &str = ".codex/auth.json";

pub fn seconds_from_now(seconds: i64) -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64
        + seconds
}

pub fn jwt(lifetime: i64, signature: &str) -> String {
    let account = json!({
        "chatgpt_account_id": "account-1",
        "chatgpt_plan_type": "business",
        "chatgpt_user_id": "dana",
    });
    let claims = json!({"exp": seconds_from_now(lifetime), "https://api.openai.com/auth": account});
    format!(
        "e30.{}.{signature}",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

pub fn claude_login(lifetime: i64) -> Value {
    json!({
        "claudeAiOauth": {
            "accessToken": jwt(lifetime, "REAL-access-0"),
            "refreshToken": "REAL-refresh-0",
            "expiresAt": seconds_from_now(lifetime) * 1000,
            "scopes": ["user:inference", "user:profile"],
            "subscriptionType": "team",
        },
        "mcpOAuth": {"tracker": {"accessToken": "REAL-other"}},
    })
}

pub fn codex_login(lifetime: i64) -> Value {
    json!({
        "auth_mode": "chatgpt",
        "OPENAI_API_KEY": null,
        "tokens": {
            "id_token": jwt(lifetime, "REAL-id"),
            "access_token": jwt(lifetime, "REAL-access-0"),
            "refresh_token": "REAL-refresh-0",
            "account_id": "account-1",
        },
        "last_refresh": "2020-01-01T00:00:00Z",
    })
}
