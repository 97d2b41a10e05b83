//! Reading the working directory's git remotes.

use std::env;

use url::Url;

use super::programs::{output_of, users_program};
use crate::sandbox::User;

/// A git remote on a server.
#[derive(Debug, PartialEq)]
pub struct Remote {
    /// In lower case. For HTTPS, it has the port if the URL does.
    pub host: String,
    /// Such as `acme/site`.
    pub repository: String,
    /// The URL up to the repository, such as `git@github.com:`, unless it is HTTPS.
    pub other_prefix: Option<String>,
}

/// The remotes' fetch URLs as git would use them, with `origin` first.
pub fn remotes(user: &User) -> Vec<Remote> {
    let listing = list(user).unwrap_or_default();
    let mut fetched: Vec<(&str, &str)> = listing
        .lines()
        .filter_map(|line| line.split_once(" (fetch)")?.0.split_once('\t'))
        .collect();
    fetched.sort_by_key(|(name, _)| *name != "origin");
    fetched.iter().filter_map(|(_, url)| parse(url)).collect()
}

/// This reads the repository's settings, and executes none of them.
fn list(user: &User) -> Option<String> {
    let mut git = users_program("git", user)?;
    git.current_dir(env::current_dir().ok()?);
    output_of(git.args(["remote", "--verbose"]))
}

fn parse(text: &str) -> Option<Remote> {
    let (host, path, is_https) = if text.contains("://") {
        let url = Url::parse(text).ok()?;
        let is_https = url.scheme() == "https";
        let host = match url.port() {
            Some(port) if is_https => format!("{}:{port}", url.host_str()?),
            _ => url.host_str()?.to_owned(),
        };
        let (_, after_scheme) = text.split_once("://")?;
        (host, after_scheme.split_once('/')?.1, is_https)
    } else {
        let (address, path) = text.split_once(':')?;
        let host = address.rsplit('@').next()?;
        (host.to_owned(), path.trim_start_matches('/'), false)
    };
    let repository = path.trim_end_matches('/');
    let prefix = text.strip_suffix(path)?;
    // A prefix with a password must not be shown to the run.
    let has_password = Url::parse(text).is_ok_and(|url| url.password().is_some());
    Some(Remote {
        host: host.to_lowercase(),
        repository: repository.strip_suffix(".git").unwrap_or(repository).into(),
        other_prefix: (!is_https && !has_password).then(|| prefix.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_gives_its_host_and_repository() {
        for (url, host, prefix) in [
            ("https://github.com/acme/site", "github.com", None),
            (
                "https://me:pw@GitHub.com/acme/site.git/",
                "github.com",
                None,
            ),
            ("https://forge.test:8443/acme/site", "forge.test:8443", None),
            (
                "git@github.com:acme/site.git",
                "github.com",
                Some("git@github.com:"),
            ),
            ("github.com:/acme/site", "github.com", Some("github.com:/")),
            (
                "ssh://git@forge.test:2222/acme/site.git",
                "forge.test",
                Some("ssh://git@forge.test:2222/"),
            ),
            ("http://me:pw@forge.test/acme/site", "forge.test", None),
        ] {
            let wanted = Remote {
                host: host.into(),
                repository: "acme/site".into(),
                other_prefix: prefix.map(Into::into),
            };
            assert_eq!(parse(url), Some(wanted), "{url}");
        }
        for url in ["/srv/site.git", "../site", "file:///srv/site", ""] {
            assert_eq!(parse(url), None, "{url}");
        }
    }
}
