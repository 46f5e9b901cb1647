"""The node's transport and nothing else: it allows every Check without reading it."""

import sys
import threading
from types import SimpleNamespace

from authz.node.envoy.pb import check_pb2 as pb
from authz.node.server import GrpcServer
from authz.runtime.values import Address

if __name__ == "__main__":
    allow = pb.CheckResponse(status=pb.Status(code=0)).SerializeToString()
    checker = SimpleNamespace(check=lambda message, metadata: allow)
    server = GrpcServer(checker, Address("127.0.0.1", int(sys.argv[1])), None)
    print("listening", flush=True)
    threading.Event().wait()
