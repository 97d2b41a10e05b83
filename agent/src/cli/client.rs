//! A blocking client for the control API, over its Unix socket.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_encode;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::UnixStream;

use crate::{
    config::{Config, DefinesCredentials, DocumentFile, read_document},
    daemon::api::{
        ApprovalServerAddress, AuditPage, Nothing, OPERATOR_HEADER, Problem, Trust,
        WORKSPACE_HEADER,
    },
    document::{self, InvalidDocument},
    text::{ESCAPED_IN_QUERY, Name},
};

/// A client of the daemon, or of the approval server of a run that has no daemon. Each request
/// opens a new connection.
pub struct Client {
    socket: PathBuf,
    /// The operator on whose behalf root calls an approval server.
    operator: Option<Name>,
    /// The workspace to act in, if not the caller's own.
    workspace: Option<Name>,
}

impl Client {
    /// A client of the daemon.
    pub fn new(config: &Config) -> Self {
        Self::at(config.socket.clone())
    }

    pub fn at(socket: PathBuf) -> Self {
        Self {
            socket,
            operator: None,
            workspace: None,
        }
    }

    pub fn in_workspace(self, workspace: Option<Name>) -> Self {
        Self { workspace, ..self }
    }

    /// A client of a run that has no daemon. It works only for as long as `address` is alive.
    pub fn for_approval_server(address: &ApprovalServerAddress, config: &Config) -> Self {
        let operator = config.local_operator();
        Self {
            operator: operator.map(|operator| operator.name.clone()),
            ..Self::at(address.path())
        }
    }

    pub fn get<Out: DeserializeOwned>(&self, path: &str) -> Result<Out> {
        self.call(Method::GET, path, &Nothing {})
    }

    /// Sends and receives JSON. If the server refuses, the error is its [`Problem`].
    pub fn call<Out: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        input: &impl Serialize,
    ) -> Result<Out> {
        let response = self.send(method, path, HeaderMap::new(), serde_json::to_vec(input)?)?;
        let status = response.status();
        let unexpected =
            || format!("the daemon's answer ({status}) is not one that this Postern knows");
        if status.is_success() {
            return serde_json::from_slice(response.body()).with_context(unexpected);
        }
        let problem: Problem = serde_json::from_slice(response.body()).with_context(unexpected)?;
        Err(problem.into())
    }

    /// Sends one request, and returns the whole response whatever its status.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        extra_headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response<Bytes>> {
        let mut builder = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "postern")
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(headers) = builder.headers_mut() {
            headers.extend(extra_headers);
        }
        if let Some(operator) = &self.operator {
            builder = builder.header(OPERATOR_HEADER, operator.as_str());
        }
        if let Some(workspace) = &self.workspace {
            builder = builder.header(WORKSPACE_HEADER, workspace.as_str());
        }
        if let Ok(token) = std::env::var("POSTERN_TOKEN") {
            builder = builder.header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let request = builder
            .body(Full::new(Bytes::from(body)))
            .context("POSTERN_TOKEN is not a token")?;

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        runtime
            .block_on(self.round_trip(request))
            .with_context(|| format!("cannot reach the daemon at {}", self.socket.display()))
    }

    async fn round_trip(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>> {
        let stream = UnixStream::connect(&self.socket).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(Response::from_parts(head, body))
    }

    /// Sends a YAML file as text, so that its mistakes come back with their line numbers.
    ///
    /// `make_request` gets the text of a `Spec`, and the folder from which its relative paths start.
    pub fn send_document<Spec, In: Serialize, Out: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        file: &Path,
        make_request: impl FnOnce(serde_json::Value, Option<PathBuf>) -> In,
    ) -> Result<Out>
    where
        Spec: DefinesCredentials + Default + JsonSchema + Serialize + DeserializeOwned,
    {
        let DocumentFile {
            bytes,
            folder,
            owner,
        } = read_document(file)?;
        let text = document::decode_text(&bytes).map_err(|error| error.in_file(file))?;
        let mut sent = text.into();
        // The daemon does not see the file, so it has to be told whose commands these are. It finds
        // any other mistake itself.
        if let Ok((mut spec, mut diagnostics)) = document::from_yaml::<Spec>(&bytes)
            && spec.assign_commands(owner, &mut diagnostics)
        {
            let spec = diagnostics
                .finish(spec)
                .map_err(|error| error.in_file(file))?;
            sent = serde_json::to_value(spec)?;
        }
        let request = make_request(sent, Some(folder));
        self.call(method, path, &request)
            .map_err(|error| attribute_to_file(error, file))
    }

    /// The files and environment variables that make a run's clients trust its CA. `folder` is
    /// where the run will see the files.
    pub fn trust(&self, id: &Name, folder: &Path) -> Result<Trust> {
        let folder = percent_encode(folder.as_os_str().as_encoded_bytes(), ESCAPED_IN_QUERY);
        self.get(&format!("/v1/runs/{id}/trust?folder={folder}"))
    }

    /// Reads a run's audit log from `offset` on, and moves `offset` past the lines that it returns.
    pub fn audit_lines(&self, id: &Name, offset: &mut u64) -> Result<Vec<String>> {
        let page: AuditPage = self.get(&format!("/v1/runs/{id}/audit?offset={offset}"))?;
        *offset = page.next;
        Ok(page.lines)
    }
}

/// Turns a problem that lists mistakes into the error that checking `file` locally would give.
fn attribute_to_file(error: anyhow::Error, file: &Path) -> anyhow::Error {
    match error.downcast::<Problem>() {
        Ok(problem) if problem.mistakes.is_empty() => problem.into(),
        Ok(problem) => anyhow::Error::from(InvalidDocument {
            source_name: file.display().to_string(),
            diagnostics: problem.mistakes,
        }),
        Err(other) => other,
    }
}

impl Trust {
    /// The contents of the files, by name. Each name is checked, as it will be joined to a path.
    pub(super) fn decoded_files(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for (name, encoded) in &self.files {
            let name: Name = name.parse()?;
            files.insert(name.to_string(), BASE64_STANDARD.decode(encoded)?);
        }
        Ok(files)
    }
}
