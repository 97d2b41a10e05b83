//! The runtime's `exec`, which starts one more process in a container that is locked already.

use std::path::Path;

use anyhow::{Context, Result};

use super::{
    command_line::CommandLine,
    process::{self, Process},
    refusals,
    runtime::Runtime,
    spec::JsonFile,
    trust_folder::TrustFolder,
};

/// Does not call the daemon, so that an operator can still look into a run that is cut off.
pub fn exec(line: &CommandLine, runtime: &Runtime) -> Result<u8> {
    let path = line.option(&["process", "p"]);
    let path = path.context("`exec` must describe its process with --process, as engines do")?;
    let mut file = JsonFile::read(Path::new(path))?;
    refusals::check_descriptors(line)?;
    refusals::check_capabilities(&file.parse::<Process>()?, "the `exec`")?;

    let bundle = runtime.state_of(line.container_id()?)?.bundle;
    let environment = TrustFolder::of_bundle(&bundle).read_environment()?;
    process::prepare(&mut file.json, &environment)?;
    file.write()?;
    Err(runtime.hand_over())
}
