//! The cgroup, namespaces and files in which an engine runs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::{cgroup::Cgroup, process::Running, programs, world::World};

/// A machine with the engines installed, as an engine sees it.
///
/// It has its own `/usr`, `/etc`, `/var` and cgroup root. It shares the world's network namespace,
/// `/run`, folder and pids, as an engine shares them with the Postern daemon on a real node.
pub(super) struct Node<'a> {
    world: &'a World,
    folder: PathBuf,
    /// Keeps the namespaces alive.
    holder: Running,
    /// Dropping it kills the engine and every container.
    cgroup: Cgroup,
    _data: DataMount,
}

impl<'a> Node<'a> {
    /// The world's `NAME/etc` appears as `/etc/ETC_NAME`.
    pub fn start(world: &'a World, name: &str, etc_name: &str) -> Self {
        assert!(world.is_private(), "an engine needs `World::new`");
        let folder = world.path(name);
        for child in ["etc", "home", "data"] {
            fs::create_dir_all(folder.join(child)).unwrap();
        }
        fs::write(folder.join("resolv.conf"), "nameserver 192.0.2.53\n").unwrap();
        let data = DataMount::new(folder.join("data"));

        let cgroup = world.cgroup();
        let mut holder = Running::start(
            in_cgroup(world, &cgroup.0)
                .args(["unshare", "--mount", "--cgroup", "--propagation=unchanged"])
                .args(["sh", "-ec", include_str!("node.sh"), "node"])
                .arg(&folder)
                .arg(programs::engines().join("root"))
                .arg(etc_name),
        );
        assert_eq!(holder.line(), "ready");
        Self {
            world,
            folder,
            holder,
            cgroup,
            _data: data,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// `program` on this node, with an empty home and nothing from the caller's environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let clients = programs::engines().join("clients/bin");
        let mut command = in_cgroup(self.world, &self.cgroup.0.join("engine"));
        command
            .args(["nsenter", "--mount", "--cgroup", "--target"])
            .arg(self.holder.pid().to_string())
            .args(["env", "--chdir"])
            .arg(self.world.path("work"))
            .arg(program.as_ref())
            .env("PATH", format!("{}:/usr/sbin:/usr/bin", clients.display()))
            .env("HOME", self.path("home"))
            .env("POSTERN_CONFIG", self.world.path("config.yaml"));
        command
    }
}

/// A command that joins `cgroup`, and then becomes the program in its arguments.
fn in_cgroup(world: &World, cgroup: &Path) -> Command {
    let mut command = world.command("sh");
    command
        .args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#])
        .arg(cgroup);
    command
}

/// A tmpfs for an engine's images and containers, which spares the engine's many syncs the disk.
/// The world sees what the engine mounts below it.
struct DataMount(PathBuf);

impl DataMount {
    fn new(path: PathBuf) -> Self {
        let none = None::<&str>;
        let tmpfs = Some("tmpfs");
        mount(tmpfs, &path, tmpfs, MsFlags::empty(), Some("mode=755")).unwrap();
        mount(none, &path, none, MsFlags::MS_SHARED, none).unwrap();
        Self(path)
    }
}

impl Drop for DataMount {
    fn drop(&mut self) {
        // An engine may have bound the folder onto itself.
        while umount2(&self.0, MntFlags::MNT_DETACH).is_ok() {}
    }
}
