//! `check` and `explain`: the proxy's own evaluator, with no root, no secret and no network.

mod expand;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use http::Method;

use super::{Listing, PolicyArguments, client::Client, remedy, say, say_json};
use crate::{
    address::{self, Authority, Host},
    audit::{Decision, Record},
    config::Config,
    policy::{Denial, Policy, Scope, Service, Target, Transport, Verdict},
    refusal::Refusal,
    run::{Draft, SharedCredential},
    text::Printable,
    upstream,
};

#[derive(Args)]
pub struct Check {
    /// The policy
    file: PathBuf,
    /// Let it name the credentials that the daemon's workspace defines
    #[arg(long)]
    daemon: bool,
    /// Print the policy with each preset written out as the rules that it grants
    #[arg(long)]
    expand: bool,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub(super) policy: PolicyArguments,
    /// Judge every request in a past run's log instead (exit 1 if a verdict changes)
    #[arg(long, value_name = "LOG", conflicts_with_all = ["method", "url", "address"])]
    pub(super) replay: Option<PathBuf>,
    /// Judge as though DNS had answered this
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Let the policy name the credentials that the daemon's workspace defines
    #[arg(long)]
    pub(super) daemon: bool,
    #[command(flatten)]
    pub(super) listing: Listing,
    /// Such as GET, or CONNECT for a tunnel
    #[arg(required_unless_present = "replay")]
    method: Option<String>,
    /// Such as https://api.example.com/v1/items, or tcp://git.example.com:22
    #[arg(required_unless_present = "replay")]
    url: Option<String>,
}

/// Also gives the CA files that it names.
pub fn load_policy(file: &Path, config: &Config, ask_daemon: bool) -> Result<(Policy, Vec<PathBuf>)> {
    let (draft, ca_files) = Draft::open(file, config)?;
    let shared: Vec<SharedCredential> =
        if ask_daemon { Client::new(config).get("/v1/credentials")? } else { Vec::new() };
    let shared: BTreeMap<_, _> = shared.into_iter().map(|it| (it.name.to_string(), it.definition)).collect();
    Ok((
        draft
            .compile(&config.context_for(config.local_operator(), shared))
            .map_err(|mistakes| mistakes.in_file(file))?,
        ca_files,
    ))
}

pub fn check(arguments: &Check, config: &Config) -> Result<()> {
    let (policy, _) = load_policy(&arguments.file, config, arguments.daemon)?;
    if arguments.expand {
        return say(expand::yaml(&policy.spec)?.trim_end());
    }
    let rules = policy.expanded.values().map(|it| {
        it.allow.len() + it.deny.len() + it.git.as_ref().map_or(0, BTreeMap::len) + it.graphql.iter().len()
    });
    let rules: usize = rules.sum();
    let (services, credentials) = (policy.services.len(), policy.credentials.len());
    say(format_args!("valid: {services} service(s), {rules} rule(s), {credentials} credential(s)"))
}

pub fn explain(arguments: &Explain, config: &Config) -> Result<u8> {
    let (policy, _) = load_policy(&arguments.policy.policy, config, arguments.daemon)?;
    let scope = Scope::new(policy, arguments.policy.parameters()?)?;
    let method: Method = arguments
        .method
        .as_deref()
        .unwrap_or_default()
        .to_uppercase()
        .parse()
        .context("the method is not one")?;
    let url = Url::split(arguments.url.as_deref().unwrap_or_default())
        .context("write the URL in full, as in https://api.example.com/v1/items")?;

    let authority = Authority::parse(url.authority, if url.tls { 443 } else { 80 }).ok();
    let asked =
        Record { method: Some(method.as_str().into()), path: Some(url.path.into()), ..Record::default() };
    let asked = authority.iter().fold(asked, Record::to);
    let verdict =
        authority.as_ref().ok_or(Refusal::Malformed.into()).and_then(|it| decide(&scope, it, &method, &url));
    let record = match &verdict {
        Ok(Verdict::Permit(it)) => {
            let allowed = Record { rule: it.rule().map(Into::into), ..asked };
            judge_addresses(allowed, (it.service(), it.authority()), &arguments.address, config)?
        }
        Ok(Verdict::Pending(it)) => {
            let detail = Some(format!("only if its body passes: {}", it.requirement()).into());
            let allowed = Record { rule: Some(it.rule().into()), detail, ..asked };
            judge_addresses(allowed, (it.service(), it.authority()), &arguments.address, config)?
        }
        Err(Denial { refusal, service, rule, detail }) => {
            let (service, rule) =
                (service.as_ref().map(|it| it.name.clone()), rule.as_deref().map(Into::into));
            let detail = authority
                .is_none()
                .then_some("the host is not a plain DNS name or a canonical IP address".into())
                .or(detail.as_deref().map(Into::into));
            Record { service, rule, detail, ..asked }.refused(*refusal)
        }
    };
    if arguments.listing.json {
        say_json(&record)?
    } else {
        print(&record)?
    }
    Ok(record.code.is_some().into())
}

/// Split by hand: a URL library would tidy away the very spellings that the proxy refuses.
struct Url<'a> {
    tls: bool,
    authority: &'a str,
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Url<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.trim().split('#').next()?.split_once("://")?;
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
        let tls = match scheme.to_lowercase().as_str() {
            "https" | "wss" => true,
            "http" | "ws" | "tcp" => false,
            _ => return None,
        };
        Some(Self { tls, authority, path, query })
    }
}

fn decide(scope: &Scope, authority: &Authority, method: &Method, url: &Url) -> Result<Verdict, Denial> {
    match scope.transport(authority)? {
        Transport::TlsTunnel if !url.tls && method != Method::CONNECT => {
            Err(Refusal::CleartextNotAllowed.into())
        }
        Transport::TlsTunnel | Transport::TcpTunnel => Ok(Verdict::Permit(scope.decide_tunnel(authority)?)),
        Transport::Https | Transport::Http => {
            scope.decide(url.tls, authority, method, Target::parse(url.path, url.query)?)
        }
    }
}

fn judge_addresses<'a>(
    asked: Record<'a>,
    (service, authority): (&Service, &Authority),
    answered: &[IpAddr],
    config: &Config,
) -> Result<Record<'a>> {
    let own = upstream::own_addresses()?;
    let credential = service.credential.as_ref();
    let record = Record {
        decision: Some(Decision::Allowed),
        credential: credential.map(|it| it.name.clone()),
        auth: credential.map(|it| it.injection.kind().into()),
        ..asked.of(service)
    };
    if credential.is_some_and(|credential| credential.disabled) {
        return Ok(record.refused(Refusal::CredentialUnavailable));
    }
    let literal = if let Host::Ip(address) = authority.host { Some(address) } else { None };
    let mut addresses = answered.iter().chain(&service.route.addresses).copied().chain(literal);
    let refused = addresses
        .find_map(|it| Some((it, address::judge(it, &service.route.opened, &config.addresses, &own).err()?)));
    Ok(match refused {
        Some((address, why)) => {
            Record { address: Some(address), detail: Some(why.to_string().into()), ..record }
                .refused(Refusal::AddressRefused)
        }
        None => record,
    })
}

fn print(record: &Record) -> Result<()> {
    say(format_args!("{}: {}", if record.code.is_some() { "refused" } else { "allowed" }, record.subject()))?;
    let credential = record.credential.as_ref().zip(record.auth.as_ref()).filter(|_| record.code.is_none());
    for (label, value) in [
        ("because", record.code.map(|code| format!("{code} ({})", code.code()))),
        ("address", record.address.map(|address| address.to_string())),
        ("detail", record.detail.as_deref().map(Into::into)),
        ("service", record.service.as_ref().map(ToString::to_string)),
        ("rule", record.rule.as_deref().map(Into::into)),
        ("credential", credential.map(|(name, auth)| format!("{name}, as {auth}"))),
        ("to allow it", remedy::remedy(record)),
    ] {
        value.map(|value| say(format_args!("  {label}: {}", Printable(&value)))).transpose()?;
    }
    Ok(())
}
