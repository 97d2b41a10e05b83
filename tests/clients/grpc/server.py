"""A gRPC server whose messages are plain bytes. It prints each call and each message that it gets."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

certificate, key, demanded = sys.argv[1:]


def admit(method, context):
    authorization = dict(context.invocation_metadata()).get("authorization")
    print(method, authorization)
    if authorization != demanded:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "who are you?")
    return authorization


def greet(name, context):
    admit("Greet", context)
    return b"hello " + name


def compress(_, context):
    authorization = admit("Compress", context)
    # grpcio then compresses, whatever `grpc-accept-encoding` said.
    context.set_compression(grpc.Compression.Gzip)
    return authorization.encode() * 100


def refuse(_, context):
    admit("Refuse", context)
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def break_off(_, context):
    admit("BreakOff", context)
    yield b"a start"
    context.set_trailing_metadata([("retry-after", "7")])
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "100% used")


def converse(messages, context):
    admit("Converse", context)
    for message in messages:
        print(message.decode())
        yield message.upper()
    print("the client is done")


def echo(_, context):
    authorization = admit("Echo", context)
    context.send_initial_metadata([("head", authorization)])
    yield authorization.encode()
    context.set_trailing_metadata([("tail", authorization)])
    context.abort(grpc.StatusCode.PERMISSION_DENIED, authorization)


def explain(_, context):
    # Binary metadata travels as base64. Rich error details are sent this way.
    context.set_trailing_metadata([("details-bin", admit("Explain", context).encode())])
    context.abort(grpc.StatusCode.PERMISSION_DENIED, "see the details")


methods = {
    "Greet": grpc.unary_unary_rpc_method_handler(greet),
    "Compress": grpc.unary_unary_rpc_method_handler(compress),
    "Explain": grpc.unary_unary_rpc_method_handler(explain),
    "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    "BreakOff": grpc.unary_stream_rpc_method_handler(break_off),
    "Converse": grpc.stream_stream_rpc_method_handler(converse),
    "Echo": grpc.unary_stream_rpc_method_handler(echo),
}
server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("test.Demo", methods)])
identity = (Path(key).read_bytes(), Path(certificate).read_bytes())
server.add_secure_port("127.0.0.1:443", grpc.ssl_server_credentials([identity]))
server.start()
print("ready")
server.wait_for_termination()
