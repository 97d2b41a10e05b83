//! Finding the values that an account's preset needs, such as the user's Google Cloud project.

use anyhow::{Context, Result, bail};

use super::{
    accounts::{Account, PresetValue},
    login::{Asker, check_plain},
    spec::PresetKeySpec,
    user_paths,
};

/// Fails unless each of the account's `presetKeys` has a value.
pub fn find(account: &Account, asker: &Asker) -> Result<Vec<PresetValue>> {
    let mut values = Vec::new();
    for (key, spec) in &account.spec.preset_keys {
        let value = find_one(key, spec, account, asker).with_context(|| {
            let provider = &account.spec.provider;
            let remedies = remedies(spec, asker.program);
            format!("cannot find the {key} of your `{provider}` account ({remedies})")
        })?;
        values.push(value);
    }
    Ok(values)
}

fn find_one(
    key: &str,
    spec: &PresetKeySpec,
    account: &Account,
    asker: &Asker,
) -> Result<PresetValue> {
    for name in &spec.variables {
        if let Some(value) = user_paths::variable(name) {
            check_plain(&value).with_context(|| format!("cannot use {name}"))?;
            return Ok(PresetValue {
                key: key.to_owned(),
                value,
                source: name.clone(),
            });
        }
    }
    let (Some(ask), Some(login)) = (&spec.ask, &account.login) else {
        bail!("no variable names it");
    };
    Ok(PresetValue {
        key: key.to_owned(),
        value: asker.answer(ask, account.spec, login)?,
        source: "your account".into(),
    })
}

fn remedies(spec: &PresetKeySpec, program: &str) -> String {
    let mut remedies = Vec::new();
    if let Some(name) = spec.variables.first() {
        remedies.push(format!("set {name}"));
    }
    if spec.ask.is_some() {
        remedies.push(format!("start `{program}` once without Postern"));
    }
    remedies.join(", or ")
}
