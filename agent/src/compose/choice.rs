//! The value of a `--with` flag.

use std::str::FromStr;

use clap::ValueEnum;

use crate::{policy::spec::Access, text::quoted};

/// The presets that `--with` can set up by itself.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Family {
    Github,
    Gitlab,
    #[value(alias = "pnpm", alias = "yarn")]
    Npm,
    #[value(alias = "pip", alias = "uv")]
    Python,
    Cargo,
    Go,
    Anthropic,
    Openai,
    Gemini,
    Linear,
    Slack,
}

/// A preset, and the level of access that the user asked for.
#[derive(Clone, Copy)]
pub struct PresetChoice {
    pub(super) family: Family,
    pub(super) access: Access,
}

impl FromStr for PresetChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, access) = text.split_once(':').unwrap_or((text, "read"));
        let ignore_case = true;
        let family = Family::from_str(name, ignore_case).map_err(|_| {
            let values = Family::value_variants().iter();
            let known: Vec<String> = values
                .filter_map(|family| Some(family.to_possible_value()?.get_name().to_owned()))
                .collect();
            format!(
                "{} is none of {}. Any other preset goes in a policy file",
                quoted(name),
                known.join(", ")
            )
        })?;
        let access = serde_json::from_value(access.to_lowercase().into())
            .map_err(|_| format!("{} is not read, comment or write", quoted(access)))?;
        let is_registry = matches!(
            family,
            Family::Npm | Family::Python | Family::Cargo | Family::Go
        );
        if is_registry && access != Access::Read {
            return Err("to publish packages, write the preset in a policy file".into());
        }
        Ok(Self { family, access })
    }
}
