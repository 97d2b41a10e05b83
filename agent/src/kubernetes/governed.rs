//! Reconciling one governed pod: first its lock, then its run and its policy, and last its gate.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use kube::{ResourceExt, api::DynamicObject};

use super::{
    cgroups,
    events::WarningEvent,
    gvisor,
    pass::{Pass, empty_policy},
    pod,
    resources::SpecVersion,
    validate,
};
use crate::{
    config::Config,
    policy::{BoundPolicy, spec::PolicySpec},
    proxy::{GateAnswer, GateKey, RunProxy},
    rules::parameters::Parameters,
    runs::{Ending, Pod, Run, Workers},
    text::{self, Name},
};

const DISK_IS_STUCK: &str = "the disk of its run does not answer";

/// How far a governed pod is from being locked.
#[derive(PartialEq)]
pub enum LockState {
    /// The pod has no cgroup or no network namespace yet.
    Starting,
    Locked,
    /// A container of the pod runs with no lock.
    Unlocked,
}

/// What the agent remembers about one governed pod.
#[derive(Default)]
pub struct GovernedPod {
    /// The reasons for which admission would have refused the pod.
    violations: Vec<String>,
    /// The resource version of the pod when `violations` were found.
    validated_version: Option<String>,
    /// The versions of the resources from which the policy in force was made. `None` makes the next
    /// pass compile the policy again.
    policy_versions: Option<Vec<SpecVersion>>,
    /// The versions of the Secrets that the policy in force has read.
    secret_versions: Vec<Option<String>>,
    /// The addresses of a gVisor pod that the lock was last given.
    sandbox_addresses: Vec<IpAddr>,
    /// What keeps Postern from locking or serving the pod.
    failure_warning: Option<WarningEvent>,
    /// What keeps the pod from getting its policy.
    policy_warning: Option<WarningEvent>,
    secret_warning: Option<WarningEvent>,
    last_warning: Option<WarningEvent>,
}

/// An error, and the state in which it leaves the pod.
struct Failure {
    state: LockState,
    error: Error,
}

impl GovernedPod {
    pub fn reconcile(
        &mut self,
        pass: &Pass,
        uid: &Name,
        object: &DynamicObject,
        run: Option<&Arc<Run>>,
    ) -> LockState {
        self.validate(object);
        let result = match run {
            Some(run) => self.serve(pass, object, run).map_err(|error| Failure {
                state: LockState::Locked,
                error,
            }),
            None => self.enroll_and_serve(pass, uid, object),
        };
        self.failure_warning = result.as_ref().err().map(Failure::warning);
        match result {
            Ok(state) => state,
            Err(failure) => failure.state,
        }
    }

    /// The pod's most serious warning, unless its owner was given that warning last time.
    pub fn take_new_warning(&mut self) -> Option<WarningEvent> {
        let current = self
            .failure_warning
            .as_ref()
            .or(self.policy_warning.as_ref())
            .or(self.secret_warning.as_ref());
        if current == self.last_warning.as_ref() {
            return None;
        }
        self.last_warning = current.cloned();
        self.last_warning.clone()
    }

    /// Repeats admission's checks, as the pod may have got past the webhooks.
    fn validate(&mut self, object: &DynamicObject) {
        if self.validated_version == object.metadata.resource_version {
            return;
        }
        let violations = validate::new_pod(&object.data, None);
        if violations != self.violations {
            self.violations = violations;
            self.policy_versions = None;
        }
        self.validated_version = object.resource_version();
    }

    fn enroll_and_serve(
        &mut self,
        pass: &Pass,
        uid: &Name,
        object: &DynamicObject,
    ) -> Result<LockState, Failure> {
        let kernel = &pass.node.kernel;
        let is_running = pod::has_running_container(&object.data)
            && object.metadata.deletion_timestamp.is_none();
        let Some(cgroup) = cgroups::find(&kernel.hierarchy.mount, uid) else {
            if is_running {
                return Err(Failure {
                    state: LockState::Unlocked,
                    error: anyhow!("its cgroup is not where Postern looks"),
                });
            }
            return Ok(LockState::Starting);
        };

        let enrolled = pass.enroll(uid, &cgroup, object, &self.violations);
        let served = enrolled.and_then(|run| self.serve(pass, object, &run));
        served.map_err(|error| {
            let state = if kernel.lock.holds(cgroup.id) {
                LockState::Locked
            } else if is_running {
                LockState::Unlocked
            } else {
                LockState::Starting
            };
            Failure { state, error }
        })
    }

    fn serve(&mut self, pass: &Pass, object: &DynamicObject, run: &Arc<Run>) -> Result<LockState> {
        // A starting pod should not have to wait for the reconciler's next pass.
        if !run.status().has_listeners {
            pass.node.reconciler.reconcile_now(run);
        }
        let status = run.status();
        let pod = run.pod().context("its id is another run's")?;
        if let Some(ending) = &status.ending {
            self.policy_warning = ending_warning(ending);
            return Ok(LockState::Locked);
        }
        let Some(proxy) = status.proxy else {
            self.policy_versions = None;
            let problem = status.problem.as_deref();
            bail!("{}", problem.unwrap_or("this node's Postern is stopping"));
        };

        self.update_policy(pass, &pod, run, &proxy)?;
        if !self.violations.is_empty() {
            // The pod's gate never opens.
            return Ok(LockState::Locked);
        }
        let gate_key = gvisor::gate_key(&object.data);
        if gate_key.is_some() {
            self.update_sandbox_addresses(pass, object, run)?;
        }
        open_gate(&proxy, gate_key, &pass.node.config());
        match status.problem {
            _ if status.has_listeners => Ok(LockState::Locked),
            Some(problem) => bail!(problem),
            None => Ok(LockState::Starting),
        }
    }

    /// The lock on a gVisor pod's veth lets traffic in only to the addresses that it is given.
    fn update_sandbox_addresses(
        &mut self,
        pass: &Pass,
        object: &DynamicObject,
        run: &Run,
    ) -> Result<()> {
        let addresses = gvisor::addresses(&object.data);
        if addresses != self.sandbox_addresses
            && let Some(cgroup) = run.cgroup()
        {
            let lock = &pass.node.kernel.lock;
            lock.set_sandbox_addresses(cgroup.id, &addresses)?;
            self.sandbox_addresses = addresses;
        }
        Ok(())
    }

    /// Gives the run its policy again, if any resource or Secret behind it has changed.
    fn update_policy(
        &mut self,
        pass: &Pass,
        pod: &Pod,
        run: &Arc<Run>,
        proxy: &Arc<RunProxy>,
    ) -> Result<()> {
        let policy_versions = Some(pass.policy_versions(pod));
        if self.policy_versions == policy_versions
            && self.secret_versions == pass.secret_versions_of(&proxy.snapshot().policy)
        {
            return Ok(());
        }
        let policy = match pass.policy_for(pod, &self.violations) {
            Ok(policy) => {
                self.policy_warning = None;
                policy
            }
            Err(warning) => {
                self.policy_warning = Some(warning);
                empty_policy()?
            }
        };
        put_in_force_on_worker(&pass.node.workers, run, proxy, policy)?;
        self.policy_versions = policy_versions;
        self.secret_versions = pass.secret_versions_of(&proxy.snapshot().policy);
        self.secret_warning = secret_warning(proxy);
        Ok(())
    }
}

impl Failure {
    fn warning(&self) -> WarningEvent {
        let (reason, verb) = match self.state {
            LockState::Locked => ("NotServed", "serve"),
            LockState::Starting | LockState::Unlocked => ("NotLocked", "lock"),
        };
        WarningEvent {
            reason,
            message: format!("Postern cannot {verb} the pod: {:#}", self.error),
        }
    }
}

/// One thread serves all of the node's pods, so it must not wait for long for one pod's disk.
fn put_in_force_on_worker(
    workers: &Workers,
    run: &Arc<Run>,
    proxy: &Arc<RunProxy>,
    policy: BoundPolicy,
) -> Result<()> {
    ensure!(run.jobs.policy.is_free(), DISK_IS_STUCK);
    let run = run.clone();
    let proxy = proxy.clone();
    let result = workers.wait_for(move || {
        let _claim = run.jobs.policy.claim();
        let _policy_guard = run.lock_policy()?;
        put_in_force(&run, &proxy, policy)
    });
    result.context(DISK_IS_STUCK)?
}

/// If `policy` cannot be put in force, the old policy does not stay either: the empty policy
/// replaces it.
fn put_in_force(run: &Arc<Run>, proxy: &RunProxy, policy: BoundPolicy) -> Result<()> {
    let spec = policy.compiled.spec.clone();
    let parameters = policy.parameters.clone();
    if is_in_force(proxy, &spec, &parameters) {
        // Only the secrets can have changed.
        ensure!(run.refresh(), DISK_IS_STUCK);
        return Ok(());
    }
    let replaced = run.replace_policy(policy, None);
    let empty = empty_policy()?;
    if !is_in_force(proxy, &spec, &parameters)
        && !is_in_force(proxy, &empty.compiled.spec, &empty.parameters)
    {
        run.replace_policy(empty, None)?;
    }
    replaced
}

fn is_in_force(proxy: &RunProxy, spec: &PolicySpec, parameters: &Parameters) -> bool {
    let current = &proxy.snapshot().policy;
    current.compiled.spec == *spec && current.parameters == *parameters
}

/// Lets the pod start, by giving its gate container the run's CA and the node's extra roots.
fn open_gate(proxy: &RunProxy, key: Option<GateKey>, config: &Config) {
    if proxy.gate.load().is_some() {
        return;
    }
    let mut pem = text::pem("CERTIFICATE", proxy.ca.certificate());
    for root in &config.extra_roots {
        pem.push_str(&text::pem("CERTIFICATE", root));
    }
    let answer = GateAnswer {
        certificates: pem,
        key,
    };
    proxy.gate.store(Some(Arc::new(answer)));
}

fn ending_warning(ending: &Ending) -> Option<WarningEvent> {
    // A pod's cgroup goes a moment before the API server hears that the pod has finished.
    if ending.cause == "removed" {
        return None;
    }
    Some(WarningEvent {
        reason: "RunEnded",
        message: format!(
            "The pod reaches nothing any more: its run is {}",
            ending.cause
        ),
    })
}

fn secret_warning(proxy: &RunProxy) -> Option<WarningEvent> {
    let snapshot = proxy.snapshot();
    let (name, cause) = snapshot.keyring.unavailable().next()?;
    Some(WarningEvent {
        reason: "CredentialUnavailable",
        message: format!("Requests with the credential `{name}` are refused: {cause}"),
    })
}
