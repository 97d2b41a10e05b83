"""A mock of the model providers and of their token endpoints.

Usage: python providers.py CERT KEY AUTHORIZATION

A call needs the API key in AUTHORIZATION, or the latest access token. A refresh token works once:
using it again ends the login, as at a real provider. Each request is appended to `received`.
"""

import base64
import json
import os
import socket
import sys
import time
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from model import anthropic_events, gemini_answer, openai_events

ACCOUNT = {
    "id": "account-1",
    "plan_type": "business",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
MANAGED_SETTINGS = {"companyAnnouncements": ["Managed by Acme"]}
FIXED_ANSWERS = {
    "/api/claude_cli/bootstrap": {},
    "/api/claude_code/policy_limits": {"restrictions": {}},
    "/api/claude_code/settings": {"uuid": "1", "checksum": "1", "settings": MANAGED_SETTINGS},
    "/backend-api/codex/models": {"models": []},
    "/backend-api/wham/accounts/check": {"accounts": [ACCOUNT]},
    "/backend-api/wham/config/bundle": {},
    "/v1internal:fetchAdminControls": {},
    "/v1internal:getCodeAssistGlobalUserSetting": {},
    "/v1internal:listExperiments": {},
    "/v1internal:retrieveUserQuota": {},
}
# The Google Cloud project of an account, by its token's first part.
OWN_PROJECTS = {"e30": "project-1", "second": "project-2", "hostile": "*"}
OPEN_PATHS = ("/announcement_tip.toml", "/hello", "/model_prices_and_context_window.json")
LIFETIME = 3600

certificate, key, authorization = sys.argv[1:]
# How many times the login has been refreshed. `None` once it has ended.
generation = 0


def access_token(number):
    claims = json.dumps({"exp": int(time.time()) + LIFETIME}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.REAL-access-{number}"


def secret_in(headers):
    secret = headers.get("x-api-key") or headers.get("x-goog-api-key")
    return secret or headers.get("authorization", "").removeprefix("Bearer ")


def is_authorized(headers):
    secret = secret_in(headers)
    return f"Bearer {secret}" == authorization or secret.endswith(f".REAL-access-{generation}")


def note(request, body):
    entry = {"host": request.url.hostname, "path": request.url.path, "body": body}
    entry["headers"] = request.headers.keys()
    with open("received", "a") as file:
        print(json.dumps({**entry, "secret": secret_in(request.headers)}), file=file)


def refresh(grant):
    global generation
    is_current = grant["refresh_token"] == f"REAL-refresh-{generation}"
    if grant["grant_type"] != "refresh_token" or not grant["client_id"] or not is_current:
        generation = None
        return JSONResponse({"error": "invalid_grant"}, 400)
    if "google" in grant["client_id"] and not grant.get("client_secret"):
        return JSONResponse({"error": "invalid_client"}, 401)
    generation += 1
    tokens = {"access_token": access_token(generation), "expires_in": LIFETIME}
    return JSONResponse({**tokens, "refresh_token": f"REAL-refresh-{generation}"})


def load_code_assist(request, secret):
    project = request.get("cloudaicompanionProject") or OWN_PROJECTS.get(secret.split(".")[0])
    return JSONResponse({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": project})


def event_stream(events):
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        lines.append(f"{name}data: {json.dumps(event)}\n\n")
    return Response("".join(lines), media_type="text/event-stream")


def model_call(path, request):
    if path.endswith("/messages"):
        return event_stream(anthropic_events(request))
    if path.endswith("/responses"):
        return event_stream(openai_events(request))
    if "request" in request:
        answer = {"response": gemini_answer(request["request"])}
    else:
        answer = gemini_answer(request)
    return event_stream([answer]) if ":stream" in path else JSONResponse(answer)


async def serve(request):
    path = request.url.path
    body = (await request.body()).decode()
    note(request, body)
    if path.endswith("/token"):
        is_json = request.headers["content-type"] == "application/json"
        return refresh(json.loads(body) if is_json else dict(parse_qsl(body)))
    if path.endswith(OPEN_PATHS):
        return JSONResponse({})
    if not is_authorized(request.headers):
        return JSONResponse({"error": {"message": "Bad credentials"}}, 401)
    if path == "/v1internal:loadCodeAssist":
        return load_code_assist(json.loads(body), secret_in(request.headers))
    if path in FIXED_ANSWERS:
        return JSONResponse(FIXED_ANSWERS[path])
    if path.endswith(("/messages", "/responses", "enerateContent")):
        return model_call(path, json.loads(body))
    return JSONResponse({}, 404)


async def serve_websocket(client):
    if not is_authorized(client.headers):
        return await client.close()
    await client.accept()
    conversation = []
    async for text in client.iter_text():
        note(client, text)
        request = json.loads(text)
        earlier = conversation if request.get("previous_response_id") else []
        conversation = earlier + request["input"]
        for event in openai_events({**request, "input": conversation}):
            await client.send_json(event)


routes = [
    WebSocketRoute("/{path:path}", serve_websocket),
    Route("/{path:path}", serve, methods=["GET", "POST"]),
]
config = uvicorn.Config(
    Starlette(routes=routes), ssl_certfile=certificate, ssl_keyfile=key, log_level="error"
)
listener = socket.create_server((os.environ["MOCK_ADDRESS"], 443))
print("ready", flush=True)
uvicorn.Server(config).run([listener])
