"""Runs first in each of Ray's processes. A replica's internal port has no setting, and would be on every interface."""

from ray._common import tls_utils


def bind_there(add_port=tls_utils.add_port_to_grpc_server):
    tls_utils.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
