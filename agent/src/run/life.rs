//! One run, from its doors opening to its lock being lifted. Every method may block.

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context as _, Result, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{
    enrol::Home,
    node::{Keeping, Node},
    state::{Ending, Netns, RunState},
    vet::{self, Workload},
};
use crate::{
    audit::{AuditLog, Kind, Ledger, Record},
    credentials::{Keyring, MasterKeys},
    dns::{Names, Stub},
    document::Findings,
    lock::{Cgroup, Doors, Ports},
    policy::{Context, Policy, Scope},
    proxy::{self, Gateway, Mandate, RunCa},
    refusal::Refusal,
    tasks::Tasks,
    text::Name,
};

pub struct Run {
    pub id: Name,
    pub workspace: Name,
    pub cgroup: Cgroup,
    pub audit: Arc<AuditLog>,
    pub ledger: Arc<Ledger>,
    pub(super) home: Home,
    life: Mutex<Life>,
}

struct Life {
    state: RunState,
    unsaved: bool,
    /// From when the run is served until it ends.
    gateway: Option<Arc<Gateway>>,
    /// The tasks that hold the listeners, and where those are.
    doors: Option<(Tasks, Ports)>,
    expiry: Option<Tasks>,
    /// Why a run that has not ended has no way out.
    problem: Option<String>,
    lock_holds: bool,
    /// This process has let go of it, for the next to take over.
    suspended: bool,
}

/// A run as it is now.
pub struct Standing {
    pub ending: Option<Ending>,
    pub problem: Option<String>,
    pub lock_holds: bool,
    pub gateway: Option<Arc<Gateway>>,
}

impl Run {
    pub(super) fn new(state: RunState, home: Home, audit: AuditLog, ledger: Ledger) -> Self {
        let (id, workspace, cgroup) = (state.id.clone(), state.workspace.clone(), state.cgroup.clone());
        let life = Life {
            state,
            unsaved: false,
            gateway: None,
            doors: None,
            expiry: None,
            problem: None,
            lock_holds: true,
            suspended: false,
        };
        Self {
            id,
            workspace,
            cgroup,
            audit: audit.into(),
            ledger: ledger.into(),
            home,
            life: Mutex::new(life),
        }
    }

    pub fn state(&self) -> RunState {
        self.life.lock().state.clone()
    }

    pub fn standing(&self) -> Standing {
        let Life { state, problem, lock_holds, gateway, .. } = &*self.life.lock();
        Standing {
            ending: state.ending.clone(),
            problem: problem.clone(),
            lock_holds: *lock_holds,
            gateway: gateway.clone(),
        }
    }

    fn save(&self, life: &mut Life) -> Result<()> {
        let saved =
            if self.home.keeping == Keeping::Durable { life.state.save(&self.home.folder) } else { Ok(()) };
        life.unsaved = saved.is_err();
        saved
    }

    pub(super) fn begin(
        self: &Arc<Self>,
        node: &Arc<Node>,
        scope: Scope,
        ca: RunCa,
        workload: &Workload,
    ) -> Result<()> {
        let life = &mut *self.life.lock();
        self.serve(life, node, scope, ca)?;
        self.open_doors(life, node, &workload.netns, None)
    }

    fn serve(self: &Arc<Self>, life: &mut Life, node: &Arc<Node>, scope: Scope, ca: RunCa) -> Result<()> {
        let (scope, tasks) = (Arc::new(scope), Tasks::new(node.runtime.clone()));
        let durable = self.home.keeping == Keeping::Durable;
        let stub = Stub {
            names: if durable { Names::kept_in(&self.home.folder.join("names"))? } else { Names::default() },
            scope: ArcSwap::new(scope.clone()),
            search_domains: life.state.search_domains.clone(),
            audit: self.audit.clone(),
        };
        let keyring = Keyring::load(&scope.policy.credentials, &node.store, &self.workspace, None)?;
        let mandate = Mandate::new(scope, keyring, node.dialler.load_full(), tasks.clone());
        life.gateway = Some(Gateway::new(mandate, stub, ca, self.ledger.clone(), tasks));
        self.set_expiry(life, node);
        Ok(())
    }

    /// With `cookie`, only if it is that same namespace.
    fn open_doors(&self, life: &mut Life, node: &Node, netns: &File, cookie: Option<u64>) -> Result<()> {
        let gateway = life.gateway.clone().context("the run is not being served")?;
        let Doors { netns_cookie, ports, tcp, dns } = Doors::open(netns.as_fd())?;
        ensure!(cookie.is_none_or(|cookie| cookie == netns_cookie), "the network namespace is a new one");
        let opened = Netns { inode: netns.metadata()?.ino(), cookie: netns_cookie };
        // First, so that no lock is ever without the state from which to restore it.
        if std::mem::replace(&mut life.state.netns, opened) != opened {
            self.save(life)?;
        }
        node.lock.apply(&self.cgroup, netns_cookie, ports)?;

        let (tasks, _entered) = (Tasks::new(node.runtime.clone()), node.runtime.enter());
        life.doors = Some((tasks.clone(), ports));
        for listener in tcp {
            tasks.spawn(proxy::listen(gateway.clone(), tokio::net::TcpListener::from_std(listener)?));
        }
        for socket in dns {
            tasks.spawn(gateway.stub.clone().serve_udp(tokio::net::UdpSocket::from_std(socket)?));
        }
        Ok(())
    }

    fn close_doors(&self, life: &mut Life, node: &Node) {
        if let Some((tasks, _)) = life.doors.take() {
            // It fails only once the cgroup is gone.
            let _ = node.lock.steer(self.cgroup.id, life.state.netns.cookie, Ports::default());
            tasks.close();
        }
    }

    pub fn expires_at(state: &RunState, gateway: &Gateway) -> Option<SystemTime> {
        gateway.mandate().scope.policy.limits.ttl.map(|ttl| state.created_at() + ttl)
    }

    fn set_expiry(self: &Arc<Self>, life: &mut Life, node: &Arc<Node>) {
        life.expiry.take().iter().for_each(Tasks::close);
        let Some(deadline) = life.gateway.as_ref().and_then(|gateway| Self::expires_at(&life.state, gateway))
        else {
            return;
        };
        let (run, node) = (self.clone(), node.clone());
        life.expiry.insert(Tasks::new(node.runtime.clone())).spawn(async move {
            tokio::time::sleep(deadline.duration_since(SystemTime::now()).unwrap_or_default()).await;
            tokio::task::spawn_blocking(move || run.expire_if_due(&mut run.life.lock(), &node));
        });
    }

    fn expire_if_due(&self, life: &mut Life, node: &Node) {
        let deadline = life.gateway.as_ref().and_then(|gateway| Self::expires_at(&life.state, gateway));
        if deadline.is_some_and(|deadline| deadline <= SystemTime::now()) {
            self.end_in(life, node, Ending::now("expired"));
        }
    }

    /// The stored policy under today's configuration and shared credentials.
    fn current_scope(&self, state: &RunState, node: &Node) -> Result<Scope> {
        let shared = node.catalog.named_by(&self.workspace, &state.policy);
        // The dialler applies the node's word on addresses, which may have changed since.
        let context = Context { ceiling: node.config().limits, shared, live: true, ..Context::default() };
        Ok(Scope::new(
            Policy::compile(state.policy.clone(), &context, Findings::default())?,
            state.parameters.clone(),
        )?)
    }

    fn mandate(&self, gateway: &Gateway, node: &Node, scope: Arc<Scope>) -> Result<Mandate> {
        let keyring = Keyring::load(
            &scope.policy.credentials,
            &node.store,
            &self.workspace,
            Some(&gateway.mandate().keyring),
        )?;
        Ok(Mandate::new(scope, keyring, node.dialler.load_full(), gateway.tasks.clone()))
    }

    /// Cuts the streams that `scope` does not allow.
    pub fn replace_policy(self: &Arc<Self>, node: &Arc<Node>, scope: Scope, operator: &Name) -> Result<()> {
        let life = &mut *self.life.lock();
        let gateway = life.gateway.clone().context("the run is not being served")?;
        let spec = scope.policy.spec.clone();
        let mandate = self.mandate(&gateway, node, scope.into())?;
        let about = Some(serde_json::json!({"policySha256": spec.digest()}));
        let earlier = std::mem::replace(&mut life.state.policy, spec);
        self.save(life).inspect_err(|_| life.state.policy = earlier)?;
        let (operator, action) = (Some(operator.clone()), Some("replace policy".into()));
        self.audit.record(&Record { operator, action, about, ..Record::new(Kind::Operator) });
        gateway.replace(mandate);
        self.set_expiry(life, node);
        Ok(())
    }

    /// Takes up changed secrets, shared credentials and configuration.
    pub fn refresh(self: &Arc<Self>, node: &Arc<Node>) {
        let life = &mut *self.life.lock();
        let Some(gateway) = life.gateway.clone() else { return };
        match self
            .current_scope(&life.state, node)
            .and_then(|scope| self.mandate(&gateway, node, scope.into()))
        {
            Ok(mandate) => gateway.replace(mandate),
            Err(error) => {
                self.stop_serving(life, node, Refusal::ScopeNarrowed);
                self.note_problem(life, Err(error));
            }
        }
        self.set_expiry(life, node);
    }

    fn stop_serving(&self, life: &mut Life, node: &Node, reason: Refusal) {
        life.gateway.take().iter().for_each(|gateway| gateway.close(reason));
        self.close_doors(life, node);
        life.expiry.take().iter().for_each(Tasks::close);
    }

    fn note_problem(&self, life: &mut Life, outcome: Result<()>) {
        let problem = outcome.err().map(|error| format!("{error:#}"));
        if let Some(new) = problem.as_ref().filter(|_| problem != life.problem) {
            tracing::warn!(run = %self.id, workspace = %self.workspace, "locked, with no way out: {new}");
        }
        life.problem = problem;
    }

    /// Cuts its streams and shuts its doors for good. It stays locked.
    pub fn end(&self, node: &Node, ending: Ending) {
        self.end_in(&mut self.life.lock(), node, ending);
    }

    fn end_in(&self, life: &mut Life, node: &Node, ending: Ending) {
        self.stop_serving(life, node, Refusal::RunEnded);
        self.record_ending(life, ending);
    }

    fn record_ending(&self, life: &mut Life, ending: Ending) {
        if life.state.ending.is_some() {
            return;
        }
        (life.state.ending, life.state.ca_key, life.problem) = (Some(ending.clone()), None, None);
        if let Err(error) = self.save(life) {
            // Removing needs no free space, and a run without its state is never served again.
            tracing::error!(run = %self.id, "{error:#}");
            let _ = fs::remove_file(RunState::file_in(&self.home.folder));
        }
        let Ending { cause, operator, note, .. } = ending;
        self.audit.record(&Record {
            action: Some(cause.into()),
            operator,
            detail: note.map(Into::into),
            ..Record::new(Kind::End)
        });
    }

    /// Ends it, and seals its log with the kernel's last drops in it.
    pub fn finish(&self, node: &Node, ending: Ending) {
        self.end(node, ending);
        if !self.audit.is_sealed() {
            node.settle_drops(std::slice::from_ref(&self));
            self.ledger.save();
            self.audit.seal();
        }
    }

    pub(super) fn close_after_reboot(&self) -> Result<()> {
        let life = &mut *self.life.lock();
        self.record_ending(
            life,
            Ending { note: Some("the node restarted".into()), ..Ending::now("removed") },
        );
        life.state.released = self.audit.seal();
        self.save(life)
    }

    /// Takes no new connection or request, and lets those in flight go on.
    pub fn drain(&self, node: &Node) {
        let life = &mut *self.life.lock();
        life.suspended = true;
        life.gateway.iter().for_each(|gateway| gateway.drain());
        self.close_doors(life, node);
    }

    /// Lets go of it, and leaves it locked.
    pub fn suspend(&self, node: &Node) {
        self.drain(node);
        self.stop_serving(&mut self.life.lock(), node, Refusal::ShuttingDown);
        self.ledger.save();
        self.audit.checkpoint();
    }

    /// Seals the CA's key with the newest master key. False if it could not be opened.
    pub fn reseal(&self, keys: &MasterKeys) -> Result<bool> {
        let life = &mut *self.life.lock();
        let Some(sealed) = &life.state.ca_key else { return Ok(true) };
        let Ok(resealed) = keys.reseal(&life.state.ca_key_purpose(), sealed) else { return Ok(false) };
        life.state.ca_key = Some(resealed);
        self.save(life).map(|()| true)
    }

    /// Brings a daemon's run into line with the kernel and the disk. `thorough` adds the costlier checks.
    pub(super) fn tend(self: &Arc<Self>, node: &Arc<Node>, thorough: bool) {
        let gone = self.cgroup.is_gone();
        let mut life = self.life.lock();
        if life.suspended {
            return;
        }
        self.expire_if_due(&mut life, node);
        if thorough && !gone {
            self.mend_lock(&mut life, node);
        }
        if life.unsaved {
            let _ = self.save(&mut life);
        }
        if life.state.ending.is_none() && !gone {
            let outcome =
                self.keep_served(&mut life, node, thorough).and_then(|()| self.follow_netns(&mut life, node));
            return self.note_problem(&mut life, outcome);
        }
        drop(life);
        self.finish(node, Ending::now("removed"));
        if gone && self.audit.is_sealed() {
            self.release(node);
        }
    }

    /// Lifts the lock, whose cgroup is gone.
    pub(super) fn release(&self, node: &Node) {
        let life = &mut *self.life.lock();
        life.state.released = true;
        match node.lock.release(self.cgroup.id).map_err(Into::into).and_then(|()| self.save(life)) {
            Ok(()) => drop(node.runs.lock().remove(&self.cgroup.id)),
            Err(error) => tracing::error!(run = %self.id, "cannot release the run: {error:#}"),
        }
    }

    fn mend_lock(&self, life: &mut Life, node: &Node) {
        let intact = node.lock.holds(self.cgroup.id);
        // Without doors, the programs may still be an earlier Postern's, and steer to its ports.
        if intact && life.doors.is_some() {
            return;
        }
        let ports = life.doors.as_ref().map(|(_, ports)| *ports).unwrap_or_default();
        let applied = node.lock.apply(&self.cgroup, life.state.netns.cookie, ports);
        life.lock_holds = applied.is_ok() || self.cgroup.is_gone();
        if !intact && !self.cgroup.is_gone() {
            let detail = applied
                .map_or_else(|error| format!("cannot be put back: {error:#}"), |()| "was put back".into());
            tracing::error!(run = %self.id, "part of the lock had been removed, and {detail}");
            self.audit.record(&Record { detail: Some(detail.into()), ..Record::new(Kind::Lock) });
        }
    }

    fn keep_served(self: &Arc<Self>, life: &mut Life, node: &Arc<Node>, reread_secrets: bool) -> Result<()> {
        if let Some(gateway) = &life.gateway {
            let current = gateway.mandate();
            let fresh =
                reread_secrets.then(|| self.mandate(gateway, node, current.scope.clone())).transpose()?;
            fresh
                .filter(|it| !it.keyring.holds_the_same(&current.keyring))
                .into_iter()
                .for_each(|it| gateway.replace(it));
            return Ok(());
        }
        let sealed = life.state.ca_key.as_ref().context("its CA has no key")?;
        let key = MasterKeys::read(node.store.master_key_file())?.open(&life.state.ca_key_purpose(), sealed);
        let ca = RunCa::restore(
            &key.context("its CA's key cannot be decrypted")?,
            life.state.ca_certificate.clone(),
        )?;
        self.serve(life, node, self.current_scope(&life.state, node)?, ca)?;
        self.expire_if_due(life, node);
        Ok(())
    }

    /// Keeps the doors in the namespace that the workload is in, which a restart may have made anew.
    fn follow_netns(&self, life: &mut Life, node: &Node) -> Result<()> {
        let (threads, known) = (self.cgroup.threads()?, life.state.netns);
        let stayed = threads.iter().find(|thread| vet::netns_inode(thread) == Some(known.inode));
        if life.gateway.is_none() || stayed.is_some() && life.doors.is_some() {
            return Ok(());
        }
        if let Some(thread) = stayed
            && self.open_doors(life, node, &vet::netns_of(thread)?, Some(known.cookie)).is_ok()
        {
            return Ok(());
        }
        // An empty cgroup may be between restarts.
        let Some(thread) = threads.iter().find(|thread| vet::netns_inode(thread).is_some()) else {
            return Ok(());
        };
        self.close_doors(life, node);
        let workload = Workload::vet(self.cgroup.clone(), *thread, &node.hierarchy)?;
        self.open_doors(life, node, &workload.netns, None)
    }
}
