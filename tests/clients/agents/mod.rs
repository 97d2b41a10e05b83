//! Five real coding agents, each started with one command by an ordinary user, against mocks.

mod google_project;
mod installs;
mod isolation;
mod keys;
mod login_files;
mod logins;
mod own_profile;
mod terminal;
mod whole_job;
mod workstation;
