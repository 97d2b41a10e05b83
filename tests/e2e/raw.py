"""Sends each line's bytes exactly as given, on a new connection, and reports the answer."""
import http.client, json, socket, ssl, sys

context = ssl.create_default_context()


def exchange(send, to="api.test", port=443, tls=True, sni=None, connect=None, shut=False):
    stream = socket.create_connection(("198.18.0.1", 3128) if to == "proxy" else (to, port), timeout=60)
    if connect:
        stream.sendall(f"CONNECT {connect} HTTP/1.1\r\nHost: {connect}\r\n\r\n".encode())
        answer = http.client.HTTPResponse(stream, method="CONNECT")
        answer.begin()
        if answer.status != 200:
            return describe(answer)
    if tls:
        stream = context.wrap_socket(stream, server_hostname=sni or to)
    stream.sendall(send.encode("latin-1"))
    if shut:
        stream.shutdown(socket.SHUT_WR)
    answer = http.client.HTTPResponse(stream, method=send.split()[0])
    answer.begin()
    return describe(answer)


def describe(answer):
    body, complete = b"", True
    try:
        while piece := answer.read1(65536):
            body += piece
        complete = not answer.length
    except (http.client.IncompleteRead, OSError):
        complete = False
    headers = {name.lower(): value for name, value in answer.getheaders()}
    return dict(status=answer.status, reason=answer.reason, headers=headers, body=body.decode("latin-1"), complete=complete)


for line in sys.stdin:
    try:
        print(json.dumps(exchange(**json.loads(line))))
    except (OSError, http.client.HTTPException) as error:
        print(json.dumps(dict(error=repr(error))))
