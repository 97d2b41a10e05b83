//! Choosing a container's policy and parameters: by its runtime, or by its annotations.
//!
//! Nothing else counts. A container's variables and labels may come from its image.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::{
    engine::{AnnotationSource, EngineContainer},
    image_annotations,
    spec::Bundle,
};
use crate::{
    cli::arguments::{ParameterArguments, collect_parameters},
    config::Config,
    kubernetes::names::{GROUP, PARAMETER_PREFIX, POLICY_LABEL},
    rules::parameters::Parameters,
    text::{Name, quoted},
};

/// The policy of a container for which none is chosen.
pub const DEFAULT_POLICY: &str = "default";

// What a runtime fixes for all its containers. A doc comment here would show in `--help`.
#[derive(Args)]
pub struct RuntimePolicy {
    /// The policy of every container [default: the one that a container's annotation names, or
    /// policies/default.yaml beside the configuration]
    #[arg(long = "policy", value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub parameters: ParameterArguments,
}

/// A container's policy, with the values of its parameters.
pub struct Choice {
    pub file: PathBuf,
    pub parameters: Parameters,
}

/// The file of a policy that an annotation can name.
pub fn policy_named(name: &str, config: &Config) -> Result<PathBuf> {
    let folder = config.policies_folder();
    let name: Name = name.parse().with_context(|| {
        format!(
            "{} is not the name of a policy in {}",
            quoted(name),
            folder.display()
        )
    })?;
    Ok(folder.join(format!("{name}.yaml")))
}

pub fn choose(
    runtime: &RuntimePolicy,
    container: &EngineContainer,
    bundle: &Bundle,
    config: &Config,
) -> Result<Choice> {
    let mut policy_name = None;
    let mut values = Vec::from_iter(runtime.parameters.parameters()?);
    let mut keys = Vec::new();
    for (key, value) in &bundle.spec.annotations {
        if key == POLICY_LABEL {
            policy_name = Some(value.as_str());
        } else if let Some(parameter) = key.strip_prefix(PARAMETER_PREFIX) {
            values.push((parameter.to_owned(), value.clone()));
        } else if is_in_posterns_domain(key) {
            // A misspelt key would leave the container with the default policy.
            bail!(
                "the annotation {} is neither `{POLICY_LABEL}` nor `{PARAMETER_PREFIX}NAME`",
                quoted(key)
            );
        } else {
            continue;
        }
        keys.push(key.as_str());
    }
    check_none_is_the_images(&keys, &container.annotations)?;

    let file = match &runtime.file {
        Some(file) => {
            ensure!(
                policy_name.is_none(),
                "this runtime has a policy of its own, so `{POLICY_LABEL}` cannot choose one"
            );
            file.clone()
        }
        None => policy_named(policy_name.unwrap_or(DEFAULT_POLICY), config)?,
    };
    let parameters = collect_parameters(&values)?;
    Ok(Choice { file, parameters })
}

fn is_in_posterns_domain(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    domain == GROUP || domain.ends_with(&format!(".{GROUP}"))
}

/// Ignoring such a key would not do, as an image could then cancel the same choice by its user.
fn check_none_is_the_images(keys: &[&str], source: &AnnotationSource) -> Result<()> {
    let Some(first_key) = keys.first() else {
        return Ok(());
    };
    match source {
        AnnotationSource::Creator => Ok(()),
        AnnotationSource::Unknown => bail!(
            "under this engine the annotation {} may come from the image, which must not choose \
             its policy: register a runtime with --policy",
            quoted(first_key)
        ),
        AnnotationSource::CreatorOrImage(folder) => {
            let in_image = image_annotations::strings_in_manifests(folder)?;
            match keys.iter().find(|key| in_image.contains(**key)) {
                Some(key) => bail!(
                    "the image has the annotation {}, and an image must not choose its policy",
                    quoted(key)
                ),
                None => Ok(()),
            }
        }
    }
}
