//! Publishing a port of a live run.

use anyhow::{Context as _, Result, bail, ensure};

use super::Run;
use crate::{
    audit::{Record, RecordKind},
    policy::PortMapping,
    runs::{phase::Phase, published::BoundPort},
    text::Name,
};

/// The most ports that one run may publish.
const MAX_PUBLISHED_PORTS: usize = 32;

impl Run {
    /// Shows a server of the run on the machine's loopback, until the run ends.
    pub fn publish(&self, mapping: PortMapping, operator: Option<&Name>) -> Result<()> {
        let inner = &mut *self.inner.lock();
        let Phase::Serving {
            live, listeners, ..
        } = &mut inner.phase
        else {
            bail!("the run is not being served");
        };
        let state = &mut inner.file.state;
        if state.published.contains(&mapping) {
            return Ok(());
        }
        ensure!(
            state.published.len() < MAX_PUBLISHED_PORTS,
            "a run may publish at most {MAX_PUBLISHED_PORTS} ports"
        );
        let bound = BoundPort::bind(mapping, state, &live.proxy)?;
        let record = Record {
            operator: operator.cloned(),
            action: Some("publish".into()),
            target: Some(mapping.to_string().into()),
            ..Record::new(RecordKind::Operator)
        };
        self.audit
            .record(&record)
            .context("the run's audit log cannot be written")?;
        listeners.serve_published(bound, &live.proxy)?;
        state.published.push(mapping);
        inner.save()
    }
}
