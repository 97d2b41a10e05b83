//! `postern allow`: lists what live runs were refused lately, and lifts one refusal.

use anyhow::{Result, bail};
use clap::Args;
use http::Method;

use super::{
    arguments::FormatArguments,
    output::{print_json, print_line},
    servers::{RunServer, ask_all_servers},
};
use crate::{
    config::Config,
    daemon::api::{AllowRefusal, AllowedRule, RefusalInfo, RunRefusals},
    text::{Name, Printable},
};

const LIST_PATH: &str = "/v1/refusals";

/// The arguments of `postern allow`.
#[derive(Args)]
pub struct Arguments {
    /// The refusal to allow until its run ends [default: list them]
    number: Option<u64>,
    /// The run, if you have several
    #[arg(long, value_name = "ID")]
    run: Option<Name>,
    #[command(flatten)]
    format: FormatArguments,
}

pub fn allow(arguments: &Arguments, config: &Config) -> Result<()> {
    let Some(number) = arguments.number else {
        return list(arguments, config);
    };
    let (run, server) = find_run(arguments.run.as_ref(), config)?;
    let path = format!("/v1/runs/{run}/allow");
    let client = server.client(config);
    let allowed: AllowedRule = client.call(Method::POST, &path, &AllowRefusal { number })?;
    if arguments.format.json {
        return print_json(&allowed);
    }
    let rule = describe(&allowed);
    print_line(format_args!("{run}: allowed {rule}, until the run ends"))
}

/// The run that the user means, and the one server that has it. Nothing is allowed on a guess.
fn find_run(wanted: Option<&Name>, config: &Config) -> Result<(Name, RunServer)> {
    let mut found = Vec::new();
    for (server, runs) in ask_all_servers::<RunRefusals>(config, LIST_PATH, "runs")? {
        let ids = runs.into_iter().map(|listed| listed.run);
        let matching = ids.filter(|id| wanted.is_none_or(|wanted| wanted == id));
        found.extend(matching.map(|id| (id, server.clone())));
    }
    if found.len() > 1 {
        bail!("you have several live runs: name one with --run ID");
    }
    match (found.pop(), wanted) {
        (Some(found), _) => Ok(found),
        // The daemon will say why the run is not listed.
        (None, Some(id)) => Ok((id.clone(), RunServer::Daemon)),
        (None, None) => bail!("you have no live run"),
    }
}

fn list(arguments: &Arguments, config: &Config) -> Result<()> {
    let answers = ask_all_servers::<RunRefusals>(config, LIST_PATH, "runs")?;
    let mut runs: Vec<_> = answers.into_iter().flat_map(|(_, runs)| runs).collect();
    let has_several_runs = runs.len() > 1;
    if let Some(id) = &arguments.run {
        runs.retain(|listed| listed.run == *id);
        if runs.is_empty() {
            bail!("there is no live run `{id}`");
        }
    }
    if arguments.format.json {
        return print_json(&runs);
    }
    if runs.is_empty() {
        return print_line("you have no live run");
    }
    runs.retain(|listed| !listed.refusals.is_empty());
    if runs.is_empty() {
        return print_line("nothing was refused lately");
    }
    for listed in &runs {
        print_line(format_args!("run {}", listed.run))?;
        for refusal in &listed.refusals {
            print_refusal(refusal)?;
        }
    }
    let run_flag = if has_several_runs { " --run ID" } else { "" };
    print_line(format_args!(
        "To allow one until its run ends: postern allow NUMBER{run_flag}"
    ))
}

fn print_refusal(refusal: &RefusalInfo) -> Result<()> {
    let subject = Printable(&refusal.subject);
    let code = Printable(&refusal.code);
    print_line(format_args!("{:>6}  {subject} ({code})", refusal.number))?;
    match &refusal.allows {
        Some(rule) => print_line(format_args!("        would allow {}", describe(rule))),
        None => {
            let reason = Printable(refusal.cannot_allow.as_deref().unwrap_or_default());
            print_line(format_args!("        cannot be allowed: {reason}"))
        }
    }
}

fn describe(allowed: &AllowedRule) -> String {
    let rule = Printable(&allowed.rule);
    match &allowed.credential {
        Some(name) => format!("{rule}, with the credential `{name}`"),
        None => rule.to_string(),
    }
}
