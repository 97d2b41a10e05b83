//! Asking a provider about the user's account, once, before a run starts.
//!
//! The answer becomes a part of later policies. So it is remembered in the user's state folder,
//! which a profile hides from its runs.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{endpoint::EndpointCall, file::LoginFile, logins::Logins, renewal::Renewal};
use crate::{
    config::Config,
    files::{self, Survive},
    profiles::{
        search_path::SearchPath,
        spec::{AccountSpec, AskSpec, HTTPS_PORT},
        user_paths,
    },
    sandbox::User,
    text::sha256,
};

const MAX_VALUE_BYTES: usize = 256;

/// What it takes to ask with one of the user's logins. It takes on the user's rights by itself.
pub struct Asker<'a> {
    pub user: &'a User,
    pub config: &'a Config,
    /// The name of the agent's command.
    pub program: &'a str,
    /// The first word of the run's command, which may be the agent's path.
    pub command: Option<&'a OsStr>,
}

impl Asker<'_> {
    /// The answer that is remembered for this account, or else a new one.
    pub fn answer(
        &self,
        ask: &AskSpec,
        account: &AccountSpec,
        login: &LoginFile,
    ) -> Result<String> {
        let host = account.service.host.as_deref().unwrap_or_default();
        let port = account.service.port.unwrap_or(HTTPS_PORT);
        let url = format!("https://{host}:{port}{}", ask.path);

        let file = self.answer_file(&url, ask, login);
        // A file that is missing or damaged only costs another call.
        if let Ok(value) = self.user.act(|| Ok(fs::read_to_string(&file)?))
            && check_plain(&value).is_ok()
        {
            return Ok(value);
        }

        let login = self.refreshed(account, login)?;
        let value = self.call(&url, ask, account, &login)?;
        let file = self.answer_file(&url, ask, &login);
        self.user.act(|| {
            files::create_private_dir(&self.answers_folder())?;
            files::write_atomically(&file, value.as_bytes(), Survive::PowerLoss)
        })?;
        Ok(value)
    }

    fn answers_folder(&self) -> PathBuf {
        user_paths::state_folder(&self.user.home).join("accounts")
    }

    /// Each account and each question has a file of its own.
    fn answer_file(&self, url: &str, ask: &AskSpec, login: &LoginFile) -> PathBuf {
        let subject = json!([login.account_digest(), url, ask.json, ask.member]);
        let name = hex::encode(sha256(subject.to_string().as_bytes()));
        self.answers_folder().join(name)
    }

    /// The login, with a token that has not expired.
    fn refreshed(&self, account: &AccountSpec, login: &LoginFile) -> Result<LoginFile> {
        let home = &self.user.home;
        let renewal = Renewal::new(
            account.provider.parse()?,
            login.spec.clone(),
            home.clone(),
            self.user.act(|| Ok(self.agent_file()))?.unwrap_or_default(),
        );
        Logins::new(self.user.clone(), vec![renewal]).first_tokens(self.config)?;
        let login = self.user.act(|| LoginFile::open(&login.spec, home))?;
        login.context("you have logged out")
    }

    /// A refresh may read the client's secret beside this file. It is never started here.
    fn agent_file(&self) -> Option<PathBuf> {
        let program = OsStr::new(self.program);
        let found = SearchPath::of_user(&self.user.home, program, &[]).find(program);
        let path = found.as_deref().or(self.command.map(Path::new))?;
        path.canonicalize().ok()
    }

    fn call(
        &self,
        url: &str,
        ask: &AskSpec,
        account: &AccountSpec,
        login: &LoginFile,
    ) -> Result<String> {
        let call = EndpointCall {
            url,
            credential: &account.provider.parse()?,
            // Under sudo, only root may be able to read the corporate proxy's password.
            network: self.config.dialler_settings()?,
            log_folder: &user_paths::logins_folder(&self.user.home),
        };
        let token = login.token().unwrap_or_default();
        let response = self.user.act(|| call.ask(token, &ask.json))?;
        // Its own words could quote the token.
        let status = response.status;
        ensure!(status.is_success(), "{url} answered {}", status.as_u16());

        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let value = answer.pointer(&ask.member).and_then(Value::as_str);
        let value = value.with_context(|| format!("{url} named none"))?;
        check_plain(value).with_context(|| format!("cannot use the answer of {url}"))?;
        Ok(value.to_owned())
    }
}

/// A value goes into a policy, where `*` or `${name}` would stand for more than one.
pub fn check_plain(value: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-./:_".contains(&byte);
    ensure!(
        (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.bytes().all(is_plain),
        "it is not one plain name"
    );
    Ok(())
}
