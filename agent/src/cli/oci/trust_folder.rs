//! The folder of trust files that a container gets.

use std::{
    fs,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, setxattr};

use crate::{
    cli::trust_files::{self, ENVIRONMENT_FILE},
    daemon::api::Trust,
    enroll::trust::{BUNDLE_FILE, Environment, Files},
    sandbox::POSTERN_FOLDER,
};

/// The trust files of one container. They are in its bundle, so its engine removes them.
pub struct TrustFolder {
    pub path: PathBuf,
}

impl TrustFolder {
    pub fn of_bundle(bundle: &Path) -> Self {
        Self {
            path: bundle.join("postern"),
        }
    }

    /// Returns the variables that lead the container's clients to the files.
    pub fn write(&self, trust: &Trust, selinux_label: Option<&str>) -> Result<Environment> {
        let mut files = trust.decoded_files()?;
        let mut environment = trust.environment.clone();
        add_client_settings(&mut files, &mut environment);
        trust_files::write(&files, &environment, &self.path)?;
        // The container's user may be anyone, whatever the engine's umask.
        fs::set_permissions(&self.path, Permissions::from_mode(0o755))?;
        if let Some(label) = selinux_label {
            self.set_label(label)
                .with_context(|| format!("cannot label {} for SELinux", self.path.display()))?;
        }
        Ok(environment)
    }

    fn set_label(&self, label: &str) -> Result<()> {
        let mut paths = vec![self.path.clone()];
        for entry in fs::read_dir(&self.path)? {
            paths.push(entry?.path());
        }
        for path in paths {
            let flags = XattrFlags::empty();
            setxattr(path, "security.selinux", label.as_bytes(), flags)?;
        }
        Ok(())
    }

    /// The variables that the container's first process was given.
    pub fn read_environment(&self) -> Result<Environment> {
        let text = fs::read_to_string(self.path.join(ENVIRONMENT_FILE))
            .context("the container was not created through Postern: restart it")?;
        let variables = text.lines().filter_map(|line| line.split_once('='));
        Ok(variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect())
    }
}

/// apt and wget take their roots only from a setting. A mount over the image's own bundle would
/// serve them too, but would keep the package `ca-certificates` from being installed or updated.
fn add_client_settings(files: &mut Files, environment: &mut Environment) {
    let bundle = format!("{POSTERN_FOLDER}/{BUNDLE_FILE}");
    let apt_setting = format!("Acquire::https::CaInfo \"{bundle}\";\n");
    let wget_setting = format!("ca_certificate = {bundle}\n");
    for (variable, file, setting) in [
        ("APT_CONFIG", "apt.conf", apt_setting),
        ("SYSTEM_WGETRC", "wgetrc", wget_setting),
    ] {
        files.insert(file.into(), setting.into());
        environment.insert(variable.into(), format!("{POSTERN_FOLDER}/{file}"));
    }
}
