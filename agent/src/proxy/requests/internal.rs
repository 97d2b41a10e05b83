//! `http://postern.internal`, which Postern answers itself: `/scope`, `/refusals`, `/mcp` and
//! `/context`.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ALLOW, ORIGIN},
    request::Parts,
};

use super::{handle::RunHandle, refusals_view, scope_view};
use crate::{
    error::{ErrorCode, ProxyError, Refusal},
    http_tools::{Caller, ToolResult, call_tool},
    json::Json,
    protocols::{
        CallInfo, OwnResponse, empty_response, full_response,
        mcp::{
            CallContext, ClientMessage, MAX_REQUEST_BYTES, Message, ReplyTo, Revision,
            server::{self, ServerAction},
        },
    },
    proxy::{http::ClientBody, run_proxy::RunProxy, snapshot::PolicySnapshot},
};

/// One request to `postern.internal`, under one policy.
struct InternalRequest<'a> {
    proxy: &'a RunProxy,
    snapshot: Arc<PolicySnapshot>,
    context: CallContext,
}

pub async fn serve(
    proxy: &Arc<RunProxy>,
    head: Parts,
    mut body: ClientBody,
) -> Result<OwnResponse, Refusal> {
    let body = if head.method == Method::POST {
        body.read_whole(&proxy.run().memory, MAX_REQUEST_BYTES)
            .await
    } else {
        Ok(Bytes::new())
    };
    loop {
        let handle = RunHandle::new(proxy.clone(), proxy.snapshot());
        let call = CallInfo::new(None, &format!("{} {}", head.method, head.uri.path()));
        let request = InternalRequest {
            proxy,
            snapshot: handle.snapshot.clone(),
            context: CallContext {
                proxy: handle.clone(),
                call,
            },
        };
        let response = request.route(&head, &body).await;
        if !handle.must_start_again() {
            return response;
        }
    }
}

impl InternalRequest<'_> {
    async fn route(
        mut self,
        head: &Parts,
        body: &Result<Bytes, ProxyError>,
    ) -> Result<OwnResponse, Refusal> {
        let path = head.uri.path().trim_end_matches('/');
        // A page in the run's browser is not the run.
        if head.headers.contains_key(ORIGIN) {
            let refusal = self.context.refuse(ErrorCode::WrongHost);
            if path != "/mcp" {
                return Err(refusal);
            }
            // MCP prescribes this status for an origin that is refused.
            let reply_to = ReplyTo::no_message(Revision::of(&head.headers));
            return Err(reply_to.refuse_with_status(refusal, StatusCode::FORBIDDEN));
        }
        match (&head.method, path) {
            (&Method::GET, "/scope") => {
                self.admit_and_record()?;
                let scope = scope_view::describe(self.proxy, &self.snapshot.policy);
                self.respond_with("application/json", format!("{scope:#}\n").into())
            }
            (&Method::GET, "/refusals") => {
                self.admit_and_record()?;
                let refusals = refusals_view::describe(self.proxy, &self.snapshot.policy);
                self.respond_with("application/json", format!("{refusals:#}\n").into())
            }
            (&Method::GET, "/context") => {
                self.admit_and_record()?;
                let results = self.prefetch_all().await;
                self.respond_with("text/plain; charset=utf-8", results.join(&b'\n'))
            }
            (&Method::POST, "/mcp") => {
                let ClientMessage {
                    message,
                    reply_to,
                    reservation: _reservation,
                } = self.context.read_message(&head.headers, body).await?;
                self.answer_message(message, &head.headers)
                    .await
                    .map_err(|refusal| reply_to.refuse(refusal))
            }
            // A client asks whether there is a stream to listen to, or a session to end.
            (_, "/mcp") => {
                self.admit_and_record()?;
                let mut response = empty_response(StatusCode::METHOD_NOT_ALLOWED);
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("POST"));
                Ok(response)
            }
            _ => Err(self.context.refuse(ErrorCode::RequestNotAllowed)),
        }
    }

    fn admit_and_record(&mut self) -> Result<(), Refusal> {
        self.proxy
            .pipeline
            .run_internal(&self.snapshot, &mut self.context.call)
    }

    /// The body counts against the run's memory until the client has taken it.
    fn respond_with(
        &self,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> Result<OwnResponse, Refusal> {
        let reservation = self.proxy.run().memory.reserve(body.capacity());
        let reservation = reservation.map_err(|limit| self.context.refuse(limit))?;
        Ok(full_response(
            StatusCode::OK,
            content_type,
            reservation.attach(body),
        ))
    }

    async fn answer_message(
        &mut self,
        mut message: Message,
        headers: &HeaderMap,
    ) -> Result<OwnResponse, Refusal> {
        let action = server::dispatch(&mut message, headers);
        match action.map_err(|error| self.context.refuse(error))? {
            ServerAction::Reply(status, answer) => {
                self.admit_and_record()?;
                let Some(answer) = answer else {
                    return Ok(empty_response(status));
                };
                let memory = self.context.message_memory();
                self.context.respond(status, answer, memory).await
            }
            ServerAction::ListTools => {
                self.admit_and_record()?;
                let tools = self.snapshot.policy.usable_tools();
                let definitions = tools.map(|tool| tool.definition()).collect();
                let answer = server::tool_list(&message, definitions);
                let memory = self.context.message_memory();
                self.context.respond(StatusCode::OK, answer, memory).await
            }
            // The tool's own request is admitted and recorded, so a call counts once.
            ServerAction::CallTool { name, arguments } => {
                let result = self.call_tool(&name, arguments, Caller::Model).await?;
                let answer = server::tool_result(&message, result.text, result.is_error);
                self.context
                    .respond(StatusCode::OK, answer, result.memory)
                    .await
            }
        }
    }

    /// Calls the prefetched tools all at once. One that fails leaves the others, unless a new
    /// policy cuts it.
    async fn prefetch_all(&self) -> Vec<Bytes> {
        let mut calls = Vec::new();
        for tool in self
            .snapshot
            .policy
            .usable_tools()
            .filter(|tool| tool.prefetch)
        {
            calls.push(self.prefetch(&tool.name));
        }
        join_all(calls).await
    }

    async fn prefetch(&self, name: &str) -> Bytes {
        match self.call_tool(name, Json::object(), Caller::Prefetch).await {
            Ok(result) => {
                let text = [&result.text, "\n"].concat();
                result.memory.finish(text.len()).attach(text)
            }
            Err(Refusal { code, .. }) => format!(
                "The result of {name} is missing ({}). {code}\n",
                code.code()
            )
            .into(),
        }
    }

    async fn call_tool(
        &self,
        name: &str,
        arguments: Json,
        caller: Caller,
    ) -> Result<ToolResult, Refusal> {
        let tools = &self.snapshot.policy.compiled.tools;
        call_tool(
            self.context.proxy.clone(),
            tools,
            name,
            arguments.into(),
            caller,
        )
        .await
    }
}
