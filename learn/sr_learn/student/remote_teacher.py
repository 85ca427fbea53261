"""A teacher client for a System One server."""

import http.client
import json
import logging
import os
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from sr_learn.errors import LearnError
from sr_learn.student.questions_file import Questions, parse_questions
from sr_learn.student.teachers import PROBES, TextRejectedError
from sr_packs.decisions.questions import Question
from sr_packs.errors import brief
from sr_packs.learned.teacher import Teacher

log = logging.getLogger(__name__)

KEY_VARIABLE = "SR_TEACHER_API_KEY"

_ROUTE = "/v1/systemone"
_ANY_MODEL = "jev-latest"
_TIMEOUT_SECONDS = 300
_RETRY_DELAYS_SECONDS = (0.5, 2, 8, 30)  # The delay before each retry.
_RETRYABLE_STATUSES = (429, 502, 503, 504, 529)
_REJECTION_STATUSES = (400, 413, 422)
_PRECISIONS = {"fp32": "float32", "fp16": "float16"}

Body = dict[str, Any]


class RemoteTeacher:
    """Does not follow redirects, so that the texts and the API key are sent only to `url`."""

    def __init__(self, url: str, model: str | None, questions: Questions) -> None:
        try:
            self._address = urlsplit(url)
            _ = self._address.port  # The property raises ValueError for an invalid port.
        except ValueError as error:
            raise LearnError(f"--teacher is invalid ({error}); give a URL such as http://127.0.0.1:8100") from error
        if self._address.username or self._address.query or not self._address.hostname:
            raise LearnError(f"--teacher needs a URL with a host, and no user or query; put a key in {KEY_VARIABLE}")
        self._url = url
        self._parsed = parse_questions(questions)
        self._body: Body = {"model": model or _ANY_MODEL, "questions": questions, "options": {"return_meta": True}}
        self.identity = self._fetch_identity()

    def predict_probabilities(self, text: str) -> list[float]:
        response = self._post_text(text)
        if self.identity.model_sha256 and _parse_identity(response) != self.identity:
            raise LearnError(f"{self._url} no longer serves {self.identity.name}; serve it again, and run this again")
        return self._parse_response(response)

    def _fetch_identity(self) -> Teacher:
        try:
            if identity := _parse_identity(self._post_text(PROBES[0])):
                return identity
        except TextRejectedError:
            log.debug("%s may not support options.return_meta", self._url)
        del self._body["options"]
        try:
            responses = {text: self._post_text(text) for text in PROBES}
        except TextRejectedError as error:
            raise LearnError(f"{self._url} rejects --questions: {error}") from error
        name = str(responses[PROBES[0]].get("model") or self._body["model"])
        return Teacher(name, probes={text: self._parse_response(response) for text, response in responses.items()})

    def _post_text(self, text: str) -> Body:
        body = json.dumps(self._body | {"state": text}).encode()
        status, content = self._send_request(body)
        for delay in _RETRY_DELAYS_SECONDS:
            if status not in _RETRYABLE_STATUSES:
                break
            log.warning("%s returned %d; retrying in %g s", self._url, status, delay)
            time.sleep(delay)
            status, content = self._send_request(body)

        summary = f"{status} {content[:400].decode(errors='replace')}"
        if status in _REJECTION_STATUSES:
            raise TextRejectedError(summary)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise LearnError(f"{self._url} returned {status}; set its API key in {KEY_VARIABLE}")
        try:
            response = json.loads(content)
        except ValueError:
            response = None
        if status != HTTPStatus.OK or not isinstance(response, dict):
            raise LearnError(f"{self._url} returned {summary}; check the server, --teacher and --teacher-model")
        return response

    def _send_request(self, body: bytes) -> tuple[int, bytes]:
        address = self._address
        connection_class = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        path = address.path.rstrip("/").removesuffix(_ROUTE).removesuffix("/v1") + _ROUTE
        headers = {"content-type": "application/json"}
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            headers["authorization"] = f"Bearer {key}"
        connection = connection_class(address.netloc, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise LearnError(f"{self._url} is unreachable ({error}); start the server, and run this again") from error
        finally:
            connection.close()

    def _parse_response(self, response: Body) -> list[float]:
        probabilities = []
        for name, question in self._parsed.items():
            try:
                answer = response["answers"][name]
                probabilities += _parse_answer(answer, question)
            except (KeyError, TypeError, ValueError) as error:
                raise LearnError(
                    f"{self._url} returned no probabilities for {brief(name)} in {brief(response)}; "
                    "give --teacher a System One server"
                ) from error
            if "answered_by" in answer:
                raise LearnError(f"a student answers at {self._url}; serve the teacher without --student")
        return probabilities


def _parse_identity(response: Body) -> Teacher | None:
    match response:
        case {"model": str(name), "meta": {"model_sha256": str(digest), "dtype": str(dtype)}}:
            return Teacher(name, digest, _PRECISIONS.get(dtype, dtype))
    return None


def _parse_answer(answer: Body, question: Question) -> list[float]:
    if question.type == "noul":
        probabilities = [1 - float(answer["noul"]), float(answer["noul"])]
    else:
        probabilities = [float(answer["probabilities"][key]) for key in question.options]
    if not (all(0 <= probability <= 1 for probability in probabilities) and any(probabilities)):
        raise ValueError(probabilities)
    return probabilities
