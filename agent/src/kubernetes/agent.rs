//! The node's side: every pod of a governed namespace is locked, and then given what its policy says.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, PostParams},
    runtime::watcher,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::Notify};

use super::{
    GOVERNED_LABEL, POLICY_LABEL, cgroups,
    mirror::{EVENTS, Mirror, NAMESPACES, PODS, SECRETS},
    pod,
    resources::Resources,
    validate,
};
use crate::{
    daemon::Source,
    document::Findings,
    policy::{Context, Parameters, Policy, PolicySpec, Scope},
    run::{Ending, Enrolment, Keeping, Node, Pod, Run, Workload},
    text::{self, Name},
};

/// A pod's cgroup and namespace appear without any event, so they are looked for.
const WHILE_STARTING: Duration = Duration::from_millis(200);
const OTHERWISE: Duration = Duration::from_secs(1);
/// For the first lists, so that restored runs find their secrets.
const FIRST_LISTS: Duration = Duration::from_secs(15);

pub struct Agent {
    client: Client,
    runtime: Handle,
    node_name: String,
    pods: Mirror,
    namespaces: Mirror,
    secrets: Mirror,
    resources: Resources,
    changed: Arc<Notify>,
    unlocked: Mutex<Option<usize>>,
}

/// What was last done for a pod.
#[derive(Default)]
struct Progress {
    /// The versions of the objects from which its scope was made.
    made_from: Option<Vec<Option<String>>>,
    objection: Option<Objection>,
    told: Option<Objection>,
}

/// An Event's reason and message.
type Objection = (&'static str, String);

impl Agent {
    pub async fn connect(node_name: String) -> Result<Self> {
        let (client, changed) =
            (Client::try_default().await.context("cannot find the API server")?, Arc::new(Notify::new()));
        let (resources, all) = (Resources::watch(&client, &changed), watcher::Config::default);
        let watch = |kind, namespace, filter| Mirror::watch(kind, &client, namespace, filter, &changed);
        Ok(Self {
            pods: watch(PODS, None, all().fields(&format!("spec.nodeName={node_name}"))),
            namespaces: watch(NAMESPACES, None, all().labels(&format!("{GOVERNED_LABEL}=true"))),
            secrets: watch(SECRETS, Some(&resources.home), all().fields("type!=helm.sh/release.v1")),
            runtime: Handle::current(),
            unlocked: Mutex::new(None),
            resources,
            client,
            node_name,
            changed,
        })
    }

    fn is_filled(&self) -> bool {
        [&self.pods, &self.namespaces, &self.secrets].iter().all(|mirror| mirror.is_filled())
            && self.resources.is_filled()
    }

    fn hand_over_secrets(&self, secrets: &[Arc<DynamicObject>], node: &Node) {
        let keys = secrets.iter().flat_map(|secret| {
            secret.data["data"].as_object().into_iter().flatten().map(move |it| (secret, it))
        });
        let decode = |(secret, (key, value)): (&Arc<DynamicObject>, (&String, &Value))| {
            Some(((secret.name_any(), key.clone()), BASE64_STANDARD.decode(value.as_str()?).ok()?.into()))
        };
        node.store.set_cluster_secrets(keys.filter_map(decode).collect());
    }

    /// Gives whether any pod is still waiting at its gate.
    fn reconcile(&self, node: &Arc<Node>, progress: &mut HashMap<Name, Progress>) -> bool {
        // One look at the Secrets serves the whole round, so that their versions go with their values.
        let secrets = self.secrets.all();
        self.hand_over_secrets(&secrets, node);
        let secret_versions: BTreeMap<String, Option<String>> =
            secrets.iter().map(|it| (it.name_any(), it.resource_version())).collect();
        let pods = self.pods.all().into_iter().filter(|object| !pod::has_finished(&object.data));
        let pods: HashMap<Name, _> =
            pods.filter_map(|object| Some((object.uid()?.parse().ok()?, object))).collect();
        let runs: HashMap<Name, Arc<Run>> = node
            .runs()
            .into_iter()
            .filter(|run| run.pod().is_some())
            .map(|run| (run.id.clone(), run))
            .collect();

        runs.values()
            .filter(|run| !pods.contains_key(&run.id))
            .for_each(|run| run.finish(node, Ending::now("finished")));
        let _ =
            node.close_dormant(|id| !pods.contains_key(id)).inspect_err(|error| tracing::error!("{error:#}"));
        progress.retain(|uid, _| pods.contains_key(uid));

        let (mut waiting, mut unlocked) = (false, 0);
        for (uid, object) in &pods {
            let namespace = object.namespace().unwrap_or_default();
            // Taking the label off frees no pod that was already locked.
            let governed =
                namespace != self.resources.home && self.namespaces.get(None, &namespace).is_some();
            if !governed && !runs.contains_key(uid) && !node.is_dormant(uid) {
                continue;
            }
            let (_turn, progress) = (node.changes.lock(), progress.entry(uid.clone()).or_default());
            let run =
                runs.get(uid).cloned().map_or_else(|| self.lock(node, uid, object), |run| Ok(Some(run)));
            let served = run.and_then(|run| {
                run.map(|run| self.serve(node, &run, object, &secret_versions, progress)).transpose()
            });
            waiting |= !matches!(served, Ok(Some(true)));
            let running =
                object.data["status"]["phase"] == "Running" && object.metadata.deletion_timestamp.is_none();
            let trouble = match served {
                Ok(None) if running && has_live_container(&object.data) => {
                    Some("its cgroup is not where Postern looks".into())
                }
                Ok(_) => None,
                Err(error) => Some(format!("{error:#}")),
            };
            unlocked += usize::from(trouble.is_some() && running && !runs.contains_key(uid));
            let objection = trouble
                .map(|why| ("NotLocked", format!("Postern cannot lock or serve the pod: {why}")))
                .or(progress.objection.clone());
            if std::mem::replace(&mut progress.told, objection.clone()) != objection {
                objection.into_iter().for_each(|objection| self.tell(object, objection));
            }
        }
        *self.unlocked.lock() = Some(unlocked);
        waiting
    }

    /// With nothing in its scope. `None` until it has a cgroup.
    fn lock(&self, node: &Arc<Node>, uid: &Name, object: &DynamicObject) -> Result<Option<Arc<Run>>> {
        let Some(cgroup) = cgroups::find(&node.hierarchy.mount, uid) else { return Ok(None) };
        if let Some(run) = node.wake(uid, &cgroup)? {
            return Ok(Some(run));
        }
        let home = node.home(&Name::default_workspace(), uid, Keeping::Durable);
        if home.folder.exists() {
            // Its run is over or unreadable, and is not begun afresh. The pod still must not run unlocked.
            node.lock.apply(&cgroup, 0, Default::default())?;
            anyhow::bail!("its run cannot go on, so it is locked with no way out");
        }
        let (whole, namespace) = (serde_json::to_value(object)?, object.namespace().unwrap_or_default());
        let workload = Workload::of_pod(cgroup, pod::search_domains(&whole, &namespace));
        let labels =
            BTreeMap::from([("namespace".into(), namespace.clone()), ("pod".into(), object.name_any())]);
        let pod = Some(Pod {
            namespace,
            name: object.name_any(),
            uid: uid.clone(),
            node: self.node_name.clone(),
            policy: pod::policy_name(&whole).map(Into::into),
            parameters: pod::parameters(&whole),
            probe_ports: pod::probe_ports(&whole),
        });
        node.enrol(Enrolment { labels, pod, ..Enrolment::new(uid.clone(), workload, empty_scope()?) }, home)
            .map(Some)
    }

    /// Gives whether the pod has no more need of haste.
    fn serve(
        &self,
        node: &Arc<Node>,
        run: &Arc<Run>,
        object: &DynamicObject,
        secret_versions: &BTreeMap<String, Option<String>>,
        progress: &mut Progress,
    ) -> Result<bool> {
        if !run.standing().has_doors {
            run.tend(node, false);
        }
        let (standing, pod) = (run.standing(), run.pod().context("it is no pod's run")?);
        let Some(gateway) = standing.gateway else {
            let why = standing.ending.map(|it| it.cause).or(standing.problem).unwrap_or_default();
            (progress.made_from, progress.objection) =
                (None, Some(("RunEnded", format!("The pod reaches nothing any more: {why}"))));
            return Ok(true);
        };
        let unfit = validate::new_pod(&object.data, None);
        let made_from = Some(self.versions(&pod, secret_versions, unfit.len()));
        if progress.made_from != made_from {
            let scope = self.scope_for(&pod, &unfit, &node.config().policy_context(BTreeMap::new()));
            progress.objection = scope.as_ref().err().cloned();
            let (scope, current) = (scope.or_else(|_| empty_scope())?, gateway.mandate());
            if (&scope.policy.spec, &scope.parameters)
                == (&current.scope.policy.spec, &current.scope.parameters)
            {
                run.refresh(node);
            } else {
                run.replace_policy(node, scope, None)?;
            }
            let mandate = gateway.mandate();
            let lacking = mandate
                .keyring
                .unavailable()
                .map(|(name, why)| format!("Requests with the credential `{name}` are refused: {why}"));
            progress.objection = progress
                .objection
                .take()
                .or(lacking.map(|message| ("CredentialUnavailable", message)).next());
            progress.made_from = made_from;
        }
        if unfit.is_empty() && gateway.gate.load().is_none() {
            let roots =
                [gateway.ca.certificate().clone()].into_iter().chain(node.config().extra_roots.clone());
            gateway.gate.store(Some(Arc::new(roots.map(|der| text::pem("CERTIFICATE", &der)).collect())));
        }
        Ok(standing.has_doors || !unfit.is_empty())
    }

    fn versions(
        &self,
        pod: &Pod,
        secrets: &BTreeMap<String, Option<String>>,
        problems: usize,
    ) -> Vec<Option<String>> {
        let policy =
            pod.policy.as_ref().and_then(|name| self.resources.policies.get(Some(&pod.namespace), name));
        let services =
            policy.iter().filter_map(|policy| policy.data["spec"]["services"].as_object()).flatten();
        let mut versions =
            vec![Some(problems.to_string()), policy.as_ref().and_then(|it| it.resource_version())];
        for name in services.filter_map(|(_, service)| service["credential"].as_str()) {
            let credential = self.resources.credentials.get(Some(&self.resources.home), name.trim());
            let secret = credential
                .as_ref()
                .and_then(|it| secrets.get(it.data["spec"]["secret"]["kubernetes"]["name"].as_str()?.trim()));
            versions.extend([credential.and_then(|it| it.resource_version()), secret.cloned().flatten()]);
        }
        versions
    }

    fn scope_for(&self, pod: &Pod, unfit: &[String], context: &Context) -> Result<Scope, Objection> {
        let nothing = |reason, why: &dyn std::fmt::Display| {
            (reason, format!("The pod is locked, and reaches nothing: {why}"))
        };
        if !unfit.is_empty() {
            let why = format!(
                "it did not pass Postern's admission, so the lock may not hold it. Delete it ({})",
                unfit.join("; ")
            );
            return Err(nothing("NotAdmitted", &why));
        }
        let name = pod
            .policy
            .as_ref()
            .ok_or_else(|| nothing("NoPolicy", &format!("it has no label {POLICY_LABEL}")))?;
        let policy = self
            .resources
            .policy(&pod.namespace, name, context)
            .map_err(|why| nothing("InvalidPolicy", &why))?;
        Scope::new(policy, pod.parameters.clone()).map_err(|why| nothing("InvalidParameters", &why))
    }

    fn tell(&self, pod: &DynamicObject, (reason, message): Objection) {
        tracing::warn!(namespace = pod.namespace(), pod = pod.name_any(), "{}", text::Printable(&message));
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let mut event = EVENTS.object(json!({
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace(), "name": pod.name_any(), "uid": pod.uid()},
            "type": "Warning",
            "reason": reason,
            "message": message[..message.floor_char_boundary(1024)],
            "source": {"component": "postern", "host": self.node_name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }));
        event.metadata.generate_name = Some("postern-".into());
        let api = EVENTS.api(&self.client, pod.namespace().as_deref());
        self.runtime.spawn(async move {
            let _ = api
                .create(&PostParams::default(), &event)
                .await
                .inspect_err(|error| tracing::warn!("cannot write an Event: {error}"));
        });
    }
}

fn has_live_container(pod: &Value) -> bool {
    pod::items(&pod["status"]["containerStatuses"]).any(|status| status["state"]["running"].is_object())
}

fn empty_scope() -> Result<Scope> {
    let spec = PolicySpec { version: Some(1), ..PolicySpec::default() };
    Ok(Scope::new(Policy::compile(spec, &Context::default(), Findings::default())?, Parameters::new())?)
}

impl Source for Agent {
    fn prepare(&self, node: &Node) {
        let began = Instant::now();
        while !self.is_filled() && began.elapsed() < FIRST_LISTS {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.hand_over_secrets(&self.secrets.all(), node);
    }

    fn start(self: Arc<Self>, node: Arc<Node>) -> Result<()> {
        let follow = move || {
            let mut progress = HashMap::new();
            loop {
                let waiting = !self.is_filled() || self.reconcile(&node, &mut progress);
                let patience = if waiting { WHILE_STARTING } else { OTHERWISE };
                let _ = self
                    .runtime
                    .block_on(async { tokio::time::timeout(patience, self.changed.notified()).await });
            }
        };
        Ok(std::thread::Builder::new().name("pods".into()).spawn(follow).map(drop)?)
    }

    fn problem(&self) -> Option<String> {
        match *self.unlocked.lock() {
            None => Some("the API server has not yet listed this node's pods".into()),
            Some(0) => None,
            Some(count) => Some(format!("{count} governed pod(s) run unlocked")),
        }
    }
}
