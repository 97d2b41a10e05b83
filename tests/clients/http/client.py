"""Makes the three requests with the library that the argument names."""

import sys

library = sys.argv[1]
protocols = set()

if library == "urllib":
    from urllib.request import Request, urlopen

    def send(method, url, body=None):
        with urlopen(Request(url, body, method=method)) as response:
            return response.read()

elif library == "requests":
    import requests

    session = requests.Session()

    def send(method, url, body=None):
        response = session.request(method, url, data=body)
        response.raise_for_status()
        return response.content

else:
    import httpx

    client = httpx.Client(http2=library == "httpx-http2", timeout=None)

    def send(method, url, body=None):
        response = client.request(method, url, content=body).raise_for_status()
        protocols.add(response.http_version)
        return response.content


print(send("GET", "https://api.test/echo").decode())
send("PUT", "https://api.test/copy", send("GET", "https://api.test/original"))
print(*protocols)
