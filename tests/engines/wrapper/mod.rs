//! `postern oci` under real Docker and Podman, registered by `postern setup`.

mod choosing;
pub mod engine;
mod escapes;
mod gvisor;
mod refusals;
mod restarts;
mod setup;
mod starting;

/// Makes one test under Docker and one under Podman of a function that takes an [`engine::Kind`].
macro_rules! under_each_engine {
    ($test:ident) => {
        mod $test {
            use crate::wrapper::engine::Kind;

            #[test]
            fn docker() {
                super::$test(Kind::Docker);
            }

            #[test]
            fn podman() {
                super::$test(Kind::Podman);
            }
        }
    };
}
pub(crate) use under_each_engine;
