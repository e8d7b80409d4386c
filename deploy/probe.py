"""Exit with 0 if the service at HOST:PORT is ready. Docker has no gRPC health check of its own.

Give it the service's `health_listen`, which needs no certificate even under TLS.
"""

import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=5)
sys.exit(answer.status != HealthCheckResponse.SERVING)
