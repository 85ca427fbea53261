"""One request's calls to models. What is asked at the same moment goes out as one bundle a deployment."""

import asyncio
import base64
import math
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from sr_providers import Array
from sr_router.deployments.config import InputPolicy
from sr_router.deployments.fleet import Fleet
from sr_router.errors import RouterError
from sr_service.engine.model_cards import Card

Reply = dict[str, Any]

_GRACE_SECONDS = 0.05  # So that the worker's own word on a missed deadline arrives before the call is given up.


class NoAnswer(Exception):
    """A model gave none. The argument is a code such as `not_ready`, never a caller's text."""


@dataclass
class _Task:
    surface: str
    body: dict[str, Any]
    seconds: float
    reply: "asyncio.Future[Reply]" = field(default_factory=asyncio.Future)

    def body_for(self, model: str) -> dict[str, Any]:
        options = self.body.get("options", {}) | {"deadline_ms": self.seconds * 1000}
        return self.body | {"model": model, "options": options}


class ModelClient:
    """Gathers one request's tasks by deployment, and holds the time by which all must be answered."""

    def __init__(self, fleet: Fleet, seconds: float) -> None:
        self._fleet = fleet
        self._seconds = seconds
        self._waiting: dict[str, dict[bytes, _Task]] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self.renew()

    def renew(self) -> None:
        """Everything that is asked from now on must be answered within `signal_timeout_ms`."""
        self._end = time.monotonic() + self._seconds

    def card(self, deployment: str) -> Card:
        try:
            return self._fleet.card(deployment)
        except RouterError as error:
            raise NoAnswer(error.code) from error

    def policy(self, deployment: str) -> InputPolicy:
        return self._fleet.plans[deployment].config.input

    def classify(
        self, deployment: str, texts: Sequence[str], options: Reply, timeout_ms: int | None
    ) -> Awaitable[Reply]:
        body = {"input": [{"text": text} for text in texts], "options": options}
        return self._task(deployment, "classify", body, timeout_ms).reply

    def question(self, deployment: str, state: object, question: Reply, timeout_ms: int | None) -> Awaitable[Reply]:
        """Questions about one state share a task, so that the model can share its work on the state."""
        # With no roles, a text that looks like JSON cannot put a part of itself out of a guard's sight.
        task = self._task(deployment, "decisions", {"state": state, "roles": None}, timeout_ms)
        questions = task.body.setdefault("questions", {})
        key = next((key for key, asked in questions.items() if asked == question), f"q{len(questions)}")
        questions[key] = question

        async def its_answer() -> Reply:
            reply = await task.reply
            more = {"spans": reply.get("spans", {}).get(key), "set": reply.get("sets", {}).get(key)}
            return {**reply["answers"].get(key, {}), **more}

        return its_answer()

    async def embed(self, deployment: str, texts: Sequence[str], timeout_ms: int | None = None, **fields: Any) -> Array:
        """Unit vectors."""
        body = {"input": list(texts), "encoding_format": "base64", **fields}
        data = (await self._task(deployment, "embeddings", body, timeout_ms).reply)["data"]
        if failed := [item["error"] for item in data if "error" in item]:
            raise NoAnswer(failed[0])
        vectors = np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data])
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))

    def close(self) -> None:
        for task in self._sending:
            task.cancel()

    def _task(self, deployment: str, surface: str, body: Reply, timeout_ms: int | None) -> _Task:
        self.card(deployment)  # No task runs on a model whose card has not been checked.
        if (left := self._end - time.monotonic()) <= 0:
            raise NoAnswer("deadline_exceeded")
        if deployment not in self._waiting:
            self._waiting[deployment] = {}
            # It starts after the tasks that are already scheduled, which are the request's other signals.
            self._sending.add(asyncio.create_task(self._send(deployment)))
        task = _Task(surface, body, min((timeout_ms or math.inf) / 1000, left))
        return self._waiting[deployment].setdefault(msgspec.json.encode([surface, body, timeout_ms]), task)

    async def _send(self, deployment: str) -> None:
        tasks = list(self._waiting.pop(deployment).values())
        try:
            most = self.card(deployment)["worker_limits"].get("max_bundle_tasks", 64)
            for start in range(0, len(tasks), most):
                await self._send_bundle(deployment, tasks[start : start + most])
        except RouterError as error:
            cause = error.code
        except NoAnswer as error:
            cause = str(error)
        except (ValueError, LookupError, TypeError):
            cause = "invalid_reply"
        else:
            return
        for task in tasks:
            _fail(task, cause)

    async def _send_bundle(self, deployment: str, tasks: Sequence[_Task]) -> None:
        def body_for(model: str) -> bytes:
            listed = [{"id": str(number), task.surface: task.body_for(model)} for number, task in enumerate(tasks)]
            return msgspec.json.encode({"tasks": listed})

        seconds = max(task.seconds for task in tasks) + _GRACE_SECONDS
        answer = await self._fleet.deployments[deployment].call_in_turn("/v1/bundle", body_for, seconds)
        if answer.status != 200:
            raise NoAnswer("request_too_large" if answer.status == 413 else f"http_{answer.status}")
        for task, result in zip(tasks, msgspec.json.decode(answer.body)["results"], strict=True):
            if result["status"] != 200:
                _fail(task, result["error"].get("reason") or result["error"]["code"])
            elif not task.reply.done():
                task.reply.set_result(result[task.surface])


def _fail(task: _Task, cause: str) -> None:
    if not task.reply.done():
        task.reply.set_exception(NoAnswer(cause))
        task.reply.exception()  # Marks it as seen: its signal may already have failed on another.
