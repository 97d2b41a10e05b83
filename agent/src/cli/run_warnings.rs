//! Warnings about a run that the daemon has just made.

use super::output::print_notice;
use crate::daemon::api::RunInfo;

pub fn warn_of_unavailable_credentials(run: &RunInfo) {
    for (name, reason) in &run.unavailable_credentials {
        print_notice(&format!(
            "requests with the credential `{name}` will be refused: {reason}"
        ));
    }
}
