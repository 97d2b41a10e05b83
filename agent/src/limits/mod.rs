//! What a run may consume. Time is passed in.

mod rate;
mod settings;

pub use rate::RateLimiter;
pub use settings::{Limits, LimitsSpec, StreamLimits, StreamLimitsSpec, parse_duration, parse_size};

/// Seen from the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Sent,
    Received,
}
