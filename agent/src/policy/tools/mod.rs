//! The tool as the unit of permission.

mod access;
mod declared;
mod gateway;
mod reach;
mod request;
#[cfg(test)]
mod tests;

pub use access::Access;
pub use declared::Tool;
pub(super) use declared::read_all;
pub use gateway::{McpAsk, McpRules, McpTool};
