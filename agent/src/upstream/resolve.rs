//! Resolving the host of an allowed request, within a deadline.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    address::DnsName,
    error::{ErrorCode, ProxyError},
    stamp::Stamp,
};

/// The detail of the error for a name that the node's DNS servers do not know.
pub const NO_ADDRESS: &str = "no address";

/// The DNS client reads these only as it is built. They change when a laptop joins another network.
const SYSTEM_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// The DNS client with which Postern looks up origins.
pub struct Resolver {
    servers: Vec<SocketAddr>,
    deadline: Duration,
    built: Mutex<Option<BuiltClient>>,
}

/// A DNS client, and the state of the [`SYSTEM_FILES`] just before it read them.
struct BuiltClient {
    client: TokioResolver,
    stamps: [Option<Stamp>; 2],
}

impl Resolver {
    /// With no `servers`, uses those of `/etc/resolv.conf`.
    pub fn new(servers: &[SocketAddr], deadline: Duration) -> Self {
        let resolver = Self {
            servers: servers.to_vec(),
            deadline,
            built: Mutex::default(),
        };
        // A machine without DNS still serves origins that have fixed addresses. A look-up tries
        // again, and reports the error.
        let _ = resolver.current_client();
        resolver
    }

    fn current_client(&self) -> Result<TokioResolver, NetError> {
        let stamps = SYSTEM_FILES.map(|path| fs::metadata(path).ok().as_ref().map(Stamp::of));
        let mut built = self.built.lock();
        if let Some(built) = &*built
            && built.stamps == stamps
        {
            return Ok(built.client.clone());
        }
        let client = build_client(&self.servers, self.deadline)?;
        Ok(built.insert(BuiltClient { client, stamps }).client.clone())
    }

    /// The look-up runs on `runtime`, as all runs share the client's own tasks.
    pub async fn resolve(
        &self,
        name: &DnsName,
        runtime: &Handle,
    ) -> Result<Vec<IpAddr>, ProxyError> {
        let client = self.current_client();
        let client = client.map_err(|error| ProxyError::because(ErrorCode::DnsFailed, error))?;
        // The final dot keeps the node's search domains from being tried.
        let absolute_name = format!("{}.", name.as_str());
        let task = runtime.spawn(async move { client.lookup_ip(absolute_name).await });
        let Ok(Ok(lookup)) = timeout(self.deadline, AbortOnDropHandle::new(task)).await else {
            return Err(ErrorCode::DnsTimeout.into());
        };
        match lookup {
            Ok(answer) => Ok(answer.iter().collect()),
            Err(NetError::Timeout) => Err(ErrorCode::DnsTimeout.into()),
            Err(error) if error.is_no_records_found() => {
                Err(ProxyError::because(ErrorCode::DnsFailed, NO_ADDRESS))
            }
            Err(error) => Err(ProxyError::because(ErrorCode::DnsFailed, error)),
        }
    }
}

fn build_client(servers: &[SocketAddr], deadline: Duration) -> Result<TokioResolver, NetError> {
    let mut builder = if servers.is_empty() {
        TokioResolver::builder_tokio()?
    } else {
        let config = ResolverConfig::from_name_servers(servers.iter().map(name_server).collect());
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
    };
    let options = builder.options_mut();
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    // Two tries end before the deadline, so an answer for one address family still counts if the
    // query for the other goes unanswered.
    options.timeout = deadline * 2 / 5;
    options.attempts = 1;
    builder.build()
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    server
}
