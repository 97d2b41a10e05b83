"""Calls the method that the argument names, and prints what comes back."""

import sys
from queue import SimpleQueue

import grpc

method = sys.argv[1]
path = f"/test.Demo/{method}"
channel = grpc.secure_channel("api.test:443", grpc.ssl_channel_credentials())

try:
    if method in ("Greet", "Compress", "Explain", "Refuse"):
        print(channel.unary_unary(path)(b"agent").decode())
    elif method == "Converse":
        # Each message waits for the answer to the last, so one that is held back stops the call.
        outbox = SimpleQueue()
        answers = channel.stream_stream(path)(iter(outbox.get, None))
        for word in (b"one", b"two", b"three"):
            outbox.put(word)
            print(next(answers).decode())
        outbox.put(None)
        print(list(answers), answers.code().name)
    else:
        call = channel.unary_stream(path)(b"")
        for name, value in call.initial_metadata():
            if name == "head":
                print(name, value)
        for message in call:
            print(message.decode())
except grpc.RpcError as error:
    print(error.code().name, error.details())
    for name, value in error.trailing_metadata():
        # A proxy dates a response that has no date, and here the head may be the trailers too.
        if name != "date":
            print(name, value)
