"""`serve run FILE` on a cluster of this machine alone. Each line of the input kills one replica."""

import signal
import sys
import threading

import ray
from ray.serve.scripts import run


def kill_replicas():
    for _ in sys.stdin:
        actor = next(actor for actor in ray.util.list_named_actors(True) if "REPLICA" in actor["name"])
        ray.kill(ray.get_actor(**actor))
        print("Killed a replica", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    hook = {"worker_process_setup_hook": "tests.deploy.loopback.bind_there"}
    ray.init(
        "local", num_cpus=2, include_dashboard=False, object_store_memory=2**27, namespace="serve", runtime_env=hook
    )
    threading.Thread(target=kill_replicas, daemon=True).start()
    run([sys.argv[1]])
