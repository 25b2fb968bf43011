"""A web server on loopback that answers ranged requests late, as an object store does.

    python serving.py FOLDER SECONDS

It prints its URL. `/sent` tells how many bytes of files it has sent. It is bare, to leave the cores to its client.
"""

import asyncio
import os
import re
import sys

folder, latency, sent = sys.argv[1], float(sys.argv[2]), 0


def answer(request):
    global sent
    if (path := request.split()[1].decode()) == "/sent":
        return "200 OK", str(sent).encode()
    with open(folder + path, "rb", buffering=0) as file:
        size, wanted = os.fstat(file.fileno()).st_size, re.search(rb"(?i)\nrange: bytes=(\d+)-(\d+)", request)
        first, last = map(int, wanted.groups()) if wanted else (0, size - 1)
        data = os.pread(file.fileno(), last + 1 - first, first)
    sent += len(data)
    return f"206 Partial Content\r\nContent-Range: bytes {first}-{last}/{size}" if wanted else "200 OK", data


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            (status, body), self.received = answer(self.received), b""
            head = f'HTTP/1.1 {status}\r\nETag: "1"\r\nContent-Length: {len(body)}\r\n\r\n'
            asyncio.get_running_loop().call_later(latency, self.transport.write, head.encode() + body)


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=512)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve())
