"""What the Python drivers share: the two uses that driver_test.go describes."""

import base64
import json
import logging
import re
import sys
import threading
from types import SimpleNamespace


def main(driver_class):
    """Runs a class that has a method for each call, member() and code_of()."""
    logging.basicConfig(level=logging.WARNING)
    broker, use, *args = sys.argv[1:]
    driver = driver_class(broker)
    if use == "member":
        watcher = threading.Thread(target=sys.stdin.read, daemon=True)
        watcher.start()
        driver.member(*args, staying=watcher.is_alive)
        return
    for line in sys.stdin:
        request = SimpleNamespace(**json.loads(line))
        method = getattr(driver, re.sub("([A-Z])", r"_\1", request.call).lower())
        try:
            answer = method(request) or {}
        except driver.failure as error:
            answer = {"error": repr(error), "code": driver.code_of(error)}
        print(json.dumps(answer, default=lambda data: base64.b64encode(data).decode()))


def records_of(request):
    """Yields the timestamp, key, value and headers of each record to write."""
    for record in request.records:
        headers = [(header["key"], _decode(header["value"])) for header in record.get("headers", [])]
        yield record["timestamp"], _decode(record["key"]), _decode(record["value"]), headers


def record(offset, timestamp, key, value, headers):
    headers = [{"key": name, "value": data} for name, data in headers or []]
    return {"offset": offset, "timestamp": timestamp, "key": key, "value": value, "headers": headers or None}


def _decode(text):
    return None if text is None else base64.b64decode(text)
