//! Git's file formats. Postern reads them itself, because git would act on what a run wrote.

pub mod config;
mod config_parser;
pub mod index;
pub mod refs;
