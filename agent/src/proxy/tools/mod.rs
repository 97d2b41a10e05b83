//! Tools: an MCP server's through the [`relay`], and declared ones at [`internal`]. Either is a request like
//! any other once it is decided, and a [`call`] is what they share beyond that.

mod call;
mod catalog;
mod declared;
mod discover;
mod internal;
mod link;
mod relay;
mod screen;
mod view;

pub(super) use catalog::Memory;
pub(super) use internal::serve as serve_internal;
pub(super) use relay::serve as relay;
