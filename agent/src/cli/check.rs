//! `postern check`: compiles a policy as the proxy would, with no root, no secret and no network.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{
    output::{print_line, print_notice},
    policy_file::{load_policy, print_warnings},
    policy_yaml,
};
use crate::{
    config::Config,
    policy::{advice, spec::ServiceSpec, written_out},
};

/// The arguments of `postern check`.
#[derive(Args)]
pub struct Arguments {
    /// The policy file
    file: PathBuf,
    /// Let the policy name the credentials that the daemon's workspace defines
    #[arg(long)]
    daemon: bool,
    /// Print the policy with each preset written out as the rules that it grants
    #[arg(long)]
    expand: bool,
}

pub fn check(arguments: &Arguments, config: &Config) -> Result<()> {
    let (compiled, _ca_files) = load_policy(&arguments.file, config, arguments.daemon)?;
    print_warnings(&compiled, config);
    for finding in advice(&compiled) {
        print_notice(&format!("warning: {finding}"));
    }
    if arguments.expand {
        let expanded = written_out(&compiled.spec);
        return print_line(policy_yaml::write(&expanded)?.trim_end());
    }
    let services = compiled.services.len();
    let rules: usize = compiled.expanded.values().map(rule_count).sum();
    let credentials = compiled.credentials.len();
    print_line(format_args!(
        "valid: {services} service(s), {rules} rule(s), {credentials} credential(s)"
    ))
}

fn rule_count(service: &ServiceSpec) -> usize {
    service.allow.len() + service.deny.len() + service.protocols.rule_count()
}
