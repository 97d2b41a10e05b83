//! Finding the command and its options in the arguments that an engine gives to a runtime.

use anyhow::{Context, Result};

/// The options before the command that take their value as a word of its own. Any other must be
/// written `--name=value`, or its value is taken for an unknown command, and refused.
const GLOBAL_OPTIONS_WITH_VALUE: &[&str] = &[
    "cgroup-manager",
    "criu",
    "log",
    "log-format",
    "log-level",
    "root",
    "rootless",
];

/// A command line of the form `GLOBAL-OPTIONS COMMAND OPTIONS CONTAINER`.
pub struct CommandLine<'a> {
    pub whole: &'a [String],
    pub global_options: &'a [String],
    /// `None` if there are only options, such as `--version`.
    pub command: Option<&'a str>,
    after_command: &'a [String],
}

impl<'a> CommandLine<'a> {
    pub fn parse(words: &'a [String]) -> Self {
        let mut position = 0;
        while let Some(name) = words.get(position).and_then(|word| option_name(word)) {
            let takes_next_word = GLOBAL_OPTIONS_WITH_VALUE.contains(&name);
            position += if takes_next_word { 2 } else { 1 };
        }
        let (global_options, rest) = words.split_at(position.min(words.len()));
        Self {
            whole: words,
            global_options,
            command: rest.first().map(String::as_str),
            after_command: rest.get(1..).unwrap_or_default(),
        }
    }

    /// The value of an option before the command. `names` are its spellings.
    pub fn global_option(&self, names: &[&str]) -> Option<&'a str> {
        option_value(self.global_options, names)
    }

    /// The value of one of the command's own options.
    pub fn option(&self, names: &[&str]) -> Option<&'a str> {
        option_value(self.after_command, names)
    }

    pub fn container_id(&self) -> Result<&'a str> {
        let last_word = self.after_command.last().map(String::as_str);
        last_word
            .filter(|word| option_name(word).is_none())
            .context("the runtime's arguments must end with the container's id")
    }
}

/// The word without its dashes, if it is an option. The runtimes take one dash or two alike.
fn option_name(word: &str) -> Option<&str> {
    word.strip_prefix("--").or_else(|| word.strip_prefix('-'))
}

/// As in the runtimes, the last value wins.
fn option_value<'a>(words: &'a [String], names: &[&str]) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(index, word)| {
        let option = option_name(word)?;
        let (name, value) = match option.split_once('=') {
            Some(name_and_value) => name_and_value,
            None => (option, words.get(index + 1)?.as_str()),
        };
        names.contains(&name).then_some(value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn each_engines_spelling_gives_the_same_parts() {
        for line in [
            "--root /r --log /l --log-format json --systemd-cgroup create --bundle /b --pid-file /p c",
            "--log-format=json --log /l create --bundle /b --console-socket /s --no-pivot c",
            "--platform=ptrace -log=/l create -b /b c",
            "--root create --log /other --log /l create --bundle=/other --bundle=/b c",
        ] {
            let words = words(line);
            let parsed = CommandLine::parse(&words);
            assert_eq!(parsed.command, Some("create"), "{line}");
            assert_eq!(parsed.global_option(&["log"]), Some("/l"), "{line}");
            assert_eq!(parsed.option(&["bundle", "b"]), Some("/b"), "{line}");
            assert_eq!(parsed.container_id().unwrap(), "c", "{line}");
        }
    }

    #[test]
    fn a_line_that_is_cut_short_has_no_command_or_no_container() {
        for line in ["--version", "--root", "--root /r"] {
            assert_eq!(CommandLine::parse(&words(line)).command, None, "{line}");
        }
        for line in ["create", "create --no-pivot"] {
            assert!(CommandLine::parse(&words(line)).container_id().is_err());
        }
    }
}
