//! Making the repositories that no mount covers harmless, where they lie.
//!
//! No mount can keep a run from making a new repository in a folder that it can write to. So
//! Postern looks for them while the run lasts, and once more when all of its processes are dead.

mod disarmer;
mod git_dir;
mod suspect;
mod watcher;
mod work_tree;

pub use disarmer::Disarmer;
pub use suspect::disarmed_name;
pub use watcher::watch;
