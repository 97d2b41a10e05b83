//! Repositories that keep their objects, refs or index in a less usual way.

use super::{kept::check_all, project::Project};

const LOG: &str = "git status -s; git log --format=%s";

#[test]
fn shallow_and_partial_clones_are_kept() {
    const ORIGIN: &str = "commit second; commit third; git clone -q --bare . $REMOTES/app
        git -C $REMOTES/app config uploadpack.allowFilter true; rm -rf .git ./*";
    let shallow = format!("{ORIGIN}; git clone -q --depth 1 file://$REMOTES/app .");
    let partial = format!("{ORIGIN}; git clone -qn --filter=blob:none file://$REMOTES/app .");
    check_all(&[
        (&shallow, "git fetch -q --deepen 1", LOG, "third\nsecond"),
        (
            &shallow,
            "git fetch -q --unshallow",
            LOG,
            "third\nsecond\nfirst",
        ),
        (
            &partial,
            "git reset -q --hard; commit fourth",
            "rm -rf $REMOTES/app; git gc -q; git show HEAD:first HEAD:fourth",
            "first\nfourth",
        ),
    ]);
}

#[test]
fn a_sparse_index_is_kept() {
    check_all(&[(
        "mkdir in out; commit in/a; commit out/b; git sparse-checkout set --sparse-index in
         git ls-files --sparse | grep -x out/",
        "commit in/c; echo >in/d; git add in/d",
        "git status -s; git ls-files",
        "A  in/d\nfirst\nin/a\nin/c\nin/d\nout/b",
    )]);
}

/// This uses the folders of Git LFS, and not its program. LFS finds the user's files beside the
/// alternate's `objects`.
#[test]
fn lfs_files_are_seen_and_kept() {
    const STORE: &str = "store() {
        id=$(echo $1 | sha256sum | cut -c-64); folder=.git/lfs/objects/${id:0:2}/${id:2:2}
        mkdir -p $folder; echo $1 >$folder/$id; }";
    check_all(&[(
        &format!("{STORE}; store old"),
        &format!(
            "{STORE}; store new; grep -rx old $(dirname $(<.git/objects/info/alternates))/lfs"
        ),
        "cat .git/lfs/objects/*/*/* | sort",
        "new\nold",
    )]);
}

/// Git has reftables from version 2.45. Postern goes by the folder alone, so with an older git the
/// test makes that folder itself, and checks all but git's own use of it.
#[test]
fn a_reftable_folder_is_shared_and_cleared_of_strays() {
    check_all(&[(
        "if git init -h | grep -q ref-format; then
             rm -rf .git; git init -q --ref-format=reftable; commit first
         else mkdir .git/reftable; fi",
        "commit second; cd .git/reftable; touch plain HEAD; mkdir objects; ln -s /etc link",
        "(cd .git/reftable; ls -d plain HEAD objects link || true); git log --format=%s",
        "plain\nsecond\nfirst",
    )]);
}

#[test]
fn thousands_of_packed_refs_are_deleted_at_once() {
    let project = Project::new(
        "seq -f \"$(git rev-parse HEAD) refs/remotes/big/%g\" 20000 >.git/packed-refs",
    );
    project.run(&[], "sed -i /big/d .git/packed-refs").exits(0);
    let refs = project.outside("git for-each-ref --format='%(refname)'");
    assert_eq!(refs, "refs/heads/main");
}
