//! Chromium, which trusts no CA file or variable, but only NSS's database in the home.

use crate::{programs::run, world};

#[test]
fn chromium_trusts_the_runs_ca() {
    let world = world();
    world.origin();
    world.usual_policy("");
    let open = "chromium-headless-shell --no-sandbox --dump-dom https://api.test/private";
    assert!(run(&world, open).contains("welcome"));

    let without_database = format!("rm ~/.pki/nssdb/cert9.db; {open} 2>&1 || true");
    assert!(run(&world, &without_database).contains("ERR_CERT_AUTHORITY_INVALID"));
}
