"""Writes the generated files into the checkout."""

from collections.abc import Mapping
from pathlib import Path

from compose.generator.chart_data import chart_data
from compose.generator.kustomize import kustomize_folder
from compose.generator.reference import reference_pages


def _write(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


# The kustomize folder is rendered from the chart, so the chart's data must be on disk first.
_write(chart_data())
_write(kustomize_folder())
_write(reference_pages())
