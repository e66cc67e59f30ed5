"""Reads a node's metrics: directly, or through a real Prometheus."""

import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.harness import TIMEOUT_S, wait_for
from tests.programs import program


def get(url, headers=None, context=None):
    """The status and the text."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(url, headers=headers or {})
    try:
        reply = urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT_S)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read().decode()


class Scrape:
    """The metrics of these nodes, as they are now."""

    def __init__(self, *nodes):
        texts = [get(f"http://{node.http}/metrics")[1] for node in nodes]
        families = (family for text in texts for family in text_string_to_metric_families(text))
        self._samples = [sample for family in families for sample in family.samples]

    def sum(self, metric, **labels):
        """None if there is no such sample."""
        found = [
            sample.value
            for sample in self._samples
            if sample.name == f"kalends_{metric}" and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None


class Prometheus:
    def __init__(self, folder, configuration):
        self._log, path = folder / "prometheus.log", folder / "prometheus.yml"
        path.write_text(json.dumps(configuration))
        self._command = [
            program("prometheus"),
            f"--config.file={path}",
            f"--storage.tsdb.path={folder / 'samples'}",
            "--web.listen-address=127.0.0.1:0",
        ]

    def __enter__(self):
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        try:
            self._address = wait_for(self._listening, "Prometheus")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        parameters = urllib.parse.urlencode({"query": expression})
        status, text = get(f"http://{self._address}/api/v1/query?{parameters}")
        assert status == 200, (expression, text)
        return json.loads(text)["data"]["result"]

    def _listening(self):
        log = self._log.read_text()
        assert self._process.poll() is None, log
        found = re.search(r'Listening on" .*address=(127\.0\.0\.1:[1-9]\d*)', log)
        return found and "Server is ready" in log and found[1]
