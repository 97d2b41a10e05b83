//! The hooks that may stay in a repository that a run has made.
//!
//! Git LFS uploads its files from a hook. Without that hook, a push succeeds and leaves them behind.

const LFS_HOOKS: [&str; 4] = ["post-checkout", "post-commit", "post-merge", "pre-push"];
/// Far more than any version of LFS's hooks.
pub const MAX_HOOK_BYTES: u64 = 4096;

/// Whether the hook `name` does nothing, or is the one that `git lfs install` writes.
pub fn is_harmless(name: &str, content: &[u8]) -> bool {
    // LFS creates the file, and then fills it.
    LFS_HOOKS.contains(&name) && (content.is_empty() || is_from_lfs(name, content))
}

fn is_from_lfs(name: &str, content: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(content) else {
        return false;
    };
    let lines: Vec<&str> = text.split_terminator('\n').collect();
    let ["#!/bin/sh", check, call] = lines[..] else {
        return false;
    };
    call == format!("git lfs {name} \"$@\"") && message_in(check).is_some_and(is_plain_text)
}

/// What the hook prints if LFS is missing. Its wording differs between versions.
fn message_in(check: &str) -> Option<&str> {
    let printing = check
        .strip_prefix("command -v git-lfs >/dev/null 2>&1 || { ")?
        .strip_suffix("\"; exit 2; }")?;
    let commands = [r#"echo >&2 ""#, r#"printf >&2 "\n%s\n\n" ""#];
    commands.iter().find_map(|it| printing.strip_prefix(it))
}

/// Whether the shell takes all of `message` as text, between double quotes.
fn is_plain_text(message: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " '(),-./".contains(letter);
    message.split(r"\n").all(|part| part.chars().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hook(printing: &str, call: &str) -> String {
        let check = format!("command -v git-lfs >/dev/null 2>&1 || {{ {printing}; exit 2; }}");
        format!("#!/bin/sh\n{check}\n{call}\n")
    }

    #[test]
    fn only_the_hook_of_lfs_is_harmless() {
        const ECHO: &str = r#"echo >&2 "\nDelete '.git/hooks/pre-push'.\n""#;
        const CALL: &str = r#"git lfs pre-push "$@""#;
        for (printing, call, is_kept) in [
            (ECHO, CALL, true),
            (
                r#"printf >&2 "\n%s\n\n" "It is (usually) there.""#,
                CALL,
                true,
            ),
            (r#"echo >&2 "$(evil)""#, CALL, false),
            (r#"echo >&2 "`evil`""#, CALL, false),
            (r#"echo >&2 "a"; }; evil; { echo "b""#, CALL, false),
            (r#"echo >&2 "a\""#, CALL, false),
            (ECHO, "git lfs pre-push \"$@\"; evil", false),
            (ECHO, "git lfs pre-push \"$@\"\nevil", false),
        ] {
            let content = hook(printing, call);
            assert_eq!(
                is_harmless("pre-push", content.as_bytes()),
                is_kept,
                "{content}"
            );
        }
        assert!(!is_harmless("pre-commit", b""));
    }
}
