//! Enrolling a workload: finding and checking it, and making a run for it.
//!
//! Each way to get a workload is one file with an implementation of [`WorkloadSource`], and
//! [`enroll`] takes any of them. [`trust`] has the files and environment variables that an enrolled
//! workload is given, and [`canary`] enrols a workload that tests the lock.

pub mod canary;
mod pod;
mod process;
mod sandbox;
mod source;
pub mod trust;

pub use pod::{PodSource, lock_and_resume_pod};
pub use process::{ProcessRefused, ProcessSource};
pub use source::{enroll, enroll_again};
