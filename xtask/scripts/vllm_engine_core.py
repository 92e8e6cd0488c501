"""A paced stand-in for vLLM 0.35's engine core, behind the real `vllm-rs` frontend.

Usage: vllm_engine_core.py HANDSHAKE_PORT. The protocol is internal to vLLM, so the version is pinned.
"""

import random
import sys
import time
from dataclasses import dataclass
from typing import Any

import zmq
from msgspec.msgpack import decode, encode

STEP_S = 0.01
BATCH = 4
BLOCKS, BLOCK_TOKENS = 4096, 16
ADD, ABORT = b"\x00", b"\x01"
FINISHED_BY_LENGTH = 1

CONFIGURATION = {
    "max_model_len": 8192,
    "num_gpu_blocks": BLOCKS,
    "block_size": BLOCK_TOKENS,
    "dp_stats_address": None,
    "dtype": "bfloat16",
    "vllm_version": "0.35.0",
    "world_size": 1,
    "data_parallel_size": 1,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "data_parallel_rank": 0,
    "max_num_seqs": BATCH,
    "max_num_batched_tokens": 8192,
    "instance_id": "stand-in",
    "supports_lora": False,
    "max_loras": 0,
}


@dataclass
class Request:
    prompt_tokens: int
    max_tokens: int
    sent: int = 0


def dealer(address: str) -> "zmq.Socket[bytes]":
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    socket.identity = (0).to_bytes(2, "little")  # this engine's rank
    socket.connect(address)
    return socket


def shake_hands(port: str) -> "tuple[zmq.Socket[bytes], zmq.Socket[bytes]]":
    """Gives the sockets for requests and for outputs."""
    hello = dealer(f"tcp://127.0.0.1:{port}")
    hello.send(encode({"status": "HELLO", "local": False, "headless": True}))
    addresses = decode(hello.recv())["addresses"]
    requests = dealer(addresses["inputs"][0])
    requests.send(encode(CONFIGURATION))
    outputs: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUSH)
    outputs.connect(addresses["outputs"][0])
    hello.send(encode({"status": "READY", "local": False, "headless": True}))
    return requests, outputs


def receive(requests: "zmq.Socket[bytes]", live: dict[str, Request]) -> None:
    """Takes what has arrived, and waits for more while there is no work."""
    while requests.poll(0 if live else None):
        kind, encoded, *_ = requests.recv_multipart()
        body = decode(encoded)
        if kind == ADD:
            name, tokens, sampling = body[0], body[1], body[3]
            is_array = isinstance(tokens[0], str)  # a dtype, a shape and the data
            live[name] = Request(tokens[1][0] if is_array else len(tokens), sampling.get("max_tokens", 16))
        elif kind == ABORT:
            for name in body:
                live.pop(name, None)


def step(live: dict[str, Request]) -> list[Any]:
    """Gives each request of the batch a token, and returns the message that says so."""
    outputs, finished, queries = [], [], 0
    for name, request in list(live.items())[:BATCH]:
        request.sent += 1
        prefill = None
        if request.sent == 1:
            prefill = {"num_prompt_tokens": request.prompt_tokens, "num_computed_tokens": request.prompt_tokens}
            queries += request.prompt_tokens
        reason = FINISHED_BY_LENGTH if request.sent >= request.max_tokens else None
        outputs.append([name, [random.randrange(1000, 40000)], None, None, None, reason, *[None] * 5, prefill])
        if reason is not None:
            finished.append(name)
            del live[name]
    return [0, outputs, statistics(live, queries), time.monotonic(), None, finished or None]


def statistics(live: dict[str, Request], queries: int) -> dict[str, Any]:
    running = list(live.values())[:BATCH]
    unused = ["requests", "hits", "preempted_requests", "preempted_queries", "preempted_hits"]
    return {
        "num_running_reqs": len(running),
        "num_waiting_reqs": len(live) - len(running),
        "step_counter": 0,
        "current_wave": 0,
        "kv_cache_usage": sum(request.prompt_tokens + request.sent for request in running) / (BLOCKS * BLOCK_TOKENS),
        "prefix_cache_stats": {"reset": False, "queries": queries, **dict.fromkeys(unused, 0)},
        "kv_cache_eviction_events": [],
        "waiting_lora_adapters": {},
        "running_lora_adapters": {},
    }


def main() -> None:
    requests, outputs = shake_hands(sys.argv[1])
    live: dict[str, Request] = {}
    while True:
        receive(requests, live)
        time.sleep(STEP_S)
        outputs.send(encode(step(live)))


if __name__ == "__main__":
    main()
