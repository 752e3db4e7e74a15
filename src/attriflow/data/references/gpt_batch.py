"""Getting replies through OpenAI's Batch API, without paying for any twice.

A small file, the receipt, is written before a batch is created, and removed once its replies are stored. A restarted
job finds the receipt, and waits for that batch instead of sending the same requests. Failures are handled as follows:

- A text is refused, or rejected while others pass: It is counted in `references.csv`, and has no rationale.
- Requests expire, or the server fails on them: They alone are sent again, up to three times in all.
- The batch fails, is cancelled, or is rejected throughout: The job stops with the cause. What arrived is kept, and the
  next run sends the rest.
"""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path

import openai
from filelock import FileLock
from openai.types import Batch

from attriflow.data.references.gpt import ROUTE, request_lines
from attriflow.data.references.replies import REFUSAL, REFUSAL_CODES, Json, Replies
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_json, write_json

# OpenAI's limits for one batch.
_REQUESTS_A_BATCH = 50_000
_BYTES_A_BATCH = 200 * 10**6
_ATTEMPTS = 3
"""The most times that a request is sent if it expires or the server fails on it. Neither case is billed."""
_LONGEST_PAUSE = 60
"""The most seconds between two questions about a batch's status."""
_LONGEST_OUTAGE = 3600
"""For how many seconds the server may be unreachable before the job gives up waiting."""
_ENDED = ("completed", "expired", "failed", "cancelled")


@dataclass
class Receipt:
    """A note on disk of a request file that was uploaded to OpenAI, so that a restarted job does not send it again.

    It has the requests' hashes as `keys`, and the id of the file's batch once that is known.
    """

    file_id: str
    uploaded_at: int
    keys: list[str]
    batch_id: str | None = None


def collect(requests: Mapping[str, Json], replies: Replies, say: Callable[[str], None]) -> None:
    """Send the requests in batches, wait, and store each reply in `replies`. `say` is given progress messages.

    If some replies never arrive, the error says how many are stored.
    """
    if not requests:
        return
    try:
        _Batches(requests, replies, say).collect()
    except openai.APIError as error:
        raise replies.failure(error) from None


class _Batches:
    """Sends a set of requests through OpenAI's Batch API, and keeps a `Receipt` file for each batch that is under
    way."""

    def __init__(self, requests: Mapping[str, Json], replies: Replies, say: Callable[[str], None]) -> None:
        self.requests = requests
        self.replies = replies
        self.say = say
        self.client = replies.client()
        self.folder = replies.folder / "batches" / sha256_json(replies.endpoint)[:16]
        self.folder.mkdir(parents=True, exist_ok=True)

    def collect(self) -> None:
        faults: list[str] = []
        for _ in range(_ATTEMPTS):
            # Another study may be about to send the same requests.
            with FileLock(self.folder / "lock"):
                receipts = self._attach_or_submit()
            outcomes = [self._finish(receipt) for receipt in receipts]
            faults = [fault for fault, _ in outcomes if fault]
            if not self._missing():
                return
            if any(is_hopeless for _, is_hopeless in outcomes):
                break
        arrived = len(self.requests) - len(self._missing())
        raise AttriflowError(
            f"{' '.join(faults)} {arrived} of {len(self.requests)} replies arrived and are kept. "
            "Run again to send only the others, after mending any cause named here."
        )

    def _missing(self) -> list[str]:
        return [key for key in self.requests if key not in self.replies]

    def _path(self, receipt: Receipt) -> Path:
        return self.folder / f"{sha256_json(receipt.file_id)[:16]}.json"

    def _attach_or_submit(self) -> list[Receipt]:
        """Submit the unanswered requests that no earlier batch holds, and return the receipts of all batches to wait
        for."""
        missing = set(self._missing())
        receipts = [Receipt(**read_json(path)) for path in sorted(self.folder.glob("[!.]*.json"))]
        receipts = [receipt for receipt in receipts if missing & set(receipt.keys) and self._has_batch(receipt)]
        for receipt in receipts:
            self.say(f"waiting again for the batch {receipt.batch_id}")
        unsent = sorted(missing.difference(*(receipt.keys for receipt in receipts)))
        return [*receipts, *map(self._submit, self._within_limits(unsent))]

    def _within_limits(self, keys: list[str]) -> list[list[str]]:
        """Divide the requests' keys into batches that keep to OpenAI's limits."""
        batches: list[list[str]] = []
        room = 0
        for key in keys:
            size = len(request_lines({key: self.requests[key]}).encode())
            if size > room or len(batches[-1]) == _REQUESTS_A_BATCH:
                batches.append([])
                room = _BYTES_A_BATCH
            batches[-1].append(key)
            room -= size
        return batches

    def _has_batch(self, receipt: Receipt) -> bool:
        """Whether OpenAI has a batch for the uploaded file that `receipt` names. If not, the receipt is deleted.

        An earlier process may have died just before it created the batch, or just after. Only the server knows which.
        """
        if receipt.batch_id is None:
            newer = takewhile(lambda batch: batch.created_at >= receipt.uploaded_at, self.client.batches.list())
            receipt.batch_id = next((batch.id for batch in newer if batch.input_file_id == receipt.file_id), None)
            if receipt.batch_id is None:
                self._path(receipt).unlink()
                return False
            write_json(self._path(receipt), asdict(receipt))
        return True

    def _submit(self, keys: list[str]) -> Receipt:
        content = request_lines({key: self.requests[key] for key in keys}).encode()
        file = self.client.files.create(file=("requests.jsonl", content), purpose="batch")
        receipt = Receipt(file.id, file.created_at, keys)
        write_json(self._path(receipt), asdict(receipt))
        # Without retries: if only the answer were lost, a second try would create a second batch.
        client = self.client.with_options(max_retries=0)
        receipt.batch_id = client.batches.create(input_file_id=file.id, endpoint=ROUTE, completion_window="24h").id
        write_json(self._path(receipt), asdict(receipt))
        self.say(f"sent {len(keys)} requests as the batch {receipt.batch_id}, which may take 24 hours")
        return receipt

    def _finish(self, receipt: Receipt) -> tuple[str | None, bool]:
        """Wait for a batch to end, and store its replies.

        Returns what went wrong, if anything, and whether sending the unanswered requests again would be useless.
        """
        batch = self._wait(receipt)
        files = [self.client.files.content(file).text for file in (batch.output_file_id, batch.error_file_id) if file]
        lines = [json.loads(line) for text in files for line in text.split("\n") if line.strip()]
        responses = {line["custom_id"]: line.get("response") or {} for line in lines}
        # A bad request among good ones is about its text. If all are bad, the settings are at fault.
        some_passed = any(response.get("status_code") == 200 for response in responses.values())
        rejections = []
        for key in receipt.keys:
            response = responses.get(key, {})
            status, body = response.get("status_code"), response.get("body") or {}
            error = body.get("error") or {}
            if status == 200:
                self.replies[key] = body
            elif error.get("code") in REFUSAL_CODES or (status == 400 and some_passed):
                self.replies[key] = REFUSAL
            elif status and status < 500 and status not in (408, 429):
                rejections.append(f"status {status}, {error.get('code')}, {error.get('param') or 'no parameter'}")
        self._path(receipt).unlink(missing_ok=True)
        if all(key in self.replies for key in receipt.keys):
            return None, False
        if rejections:
            return f"The batch {batch.id} rejected {len(rejections)} requests ({rejections[0]}).", True
        batch_errors = batch.errors.data if batch.errors else None
        codes = sorted({f"{error.code}: {error.message}" for error in batch_errors or []})
        cause = f" ({', '.join(codes)})" if codes else ""
        fault = f"The batch {batch.id} ended as '{batch.status}'{cause} with requests unanswered."
        self.say(fault)
        return fault, batch.status in ("failed", "cancelled")

    def _wait(self, receipt: Receipt) -> Batch:
        pause = 1.0
        answered_at = time.monotonic()
        while True:
            try:
                batch = self.client.batches.retrieve(str(receipt.batch_id))
                if batch.status in _ENDED:
                    return batch
                answered_at = time.monotonic()
            except (openai.APIConnectionError, openai.InternalServerError):
                if time.monotonic() - answered_at > _LONGEST_OUTAGE:
                    raise
            except openai.NotFoundError:
                raise AttriflowError(
                    f"The batch {receipt.batch_id} is unknown under this key. Use the key that sent it, "
                    f"or delete {self._path(receipt)} to send its requests again."
                ) from None
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
