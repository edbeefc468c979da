"""Looks at running processes as an operator's tools would: over HTTP, and through their logs."""

import json
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families


def get(url, **options):
    # Plain HTTP only. Loading the CA bundle for each poll would cost more than the servers that are polled.
    return httpx.get(url, verify=False, trust_env=False, timeout=30, **options)


def answers(url, status=200, **options):
    """Tell whether the URL answers with this status. A server that is not listening yet does not."""
    with suppress(httpx.TransportError):
        return get(url, **options).status_code == status
    return False


def samples(text):
    """Parse the body of /metrics. A key is a name without its prefix, and then the labels' values: "jobs parked"."""
    return {
        " ".join((sample.name.removeprefix("deadhead_"), *sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def log_lines(process):
    """Return the JSON lines that a process has logged so far."""
    *whole_lines, _unfinished = process.output().split("\n")
    return [json.loads(line) for line in whole_lines if line.startswith("{")]


def health_url(process):
    """Return the address of a process's health server, which it logs at its start."""
    return next(line["health"] for line in log_lines(process) if "health" in line)
