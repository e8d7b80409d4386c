"""What the record of a site says of each kind of message. Tensors appear by their checksum."""

from collections.abc import Sequence
from dataclasses import asdict
from hashlib import sha256
from typing import Any

import numpy as np

from fedwarden.wire.encoding import Encoding
from fedwarden.wire.site_metrics import COUNT, FinalEvaluation, Metrics, SiteReport
from fedwarden_worker.transfers import Upload

Facts = dict[str, Any]


def of_join(encoding: Encoding, embedding: Sequence[float]) -> Facts:
    summary = "The site's id" + ", with its class names or its schema's checksum" * bool(encoding)
    if embedding:
        summary += f", and {len(embedding):,} statistics of its images"
    return {"summary": f"{summary}.", "encoding": asdict(encoding), "embedding": list(embedding)}


def of_update(
    number: int, upload: Upload, count: int, metrics: Metrics, kept_local: Sequence[str]
) -> Facts:
    arrays = upload.tensors
    digest, size = sha256(), sum(array.nbytes for array in arrays.values())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    what = f"{len(arrays):,} tensors"
    if packed := upload.masked or upload.transfer:
        what = "a masked update" if upload.masked else f"a difference in {upload.transfer}"
    summary = f"Round {number}: {what} of {size:,} bytes, from {count:,} rows"
    if kept_local and not packed:
        summary += f"; {len(kept_local):,} of them hold the global model's values"
    return {
        "summary": f"{summary}{_listed(metrics)}.",
        "round": number,
        "num_examples": count,
        "metrics": dict(metrics),
        "tensors": len(arrays),
        "bytes": size,
        "sha256": digest.hexdigest(),
        "kept_local": list(kept_local),
        "masked": upload.masked,
        "transfer": upload.transfer,
    }


def of_evaluation(number: int, report: SiteReport) -> Facts:
    scores = _scores(report.num_examples, report.metrics, report.withheld)
    return {
        "summary": f"Round {number}: {scores}",
        "round": number,
        "num_examples": report.num_examples,
        "metrics": dict(report.metrics),
        "withheld": list(report.withheld),
    }


def of_final_evaluation(evaluation: FinalEvaluation) -> Facts:
    metrics = {name: each.value for name, each in evaluation.shared.items()}
    summary = f"The trained model: {_scores(evaluation.num_examples, metrics, evaluation.withheld)}"
    extras = {
        "confidence intervals": evaluation.shared,
        "class counts": evaluation.class_counts,
        "calibration bins": evaluation.calibration,
        "the local model's figures": evaluation.local,
        "the adapted model's figures": evaluation.adapted,
    }
    if also := [name for name, value in extras.items() if value]:
        summary += f" Also {', '.join(also)}."
    return {"summary": summary, **asdict(evaluation)}


def of_leaving(min_rows: int) -> Facts:
    return {"summary": f"That the site has fewer than {min_rows} rows.", "min_rows": min_rows}


def _scores(count: int, metrics: Metrics, withheld: Sequence[str]) -> str:
    if COUNT in withheld:
        return "that all figures are withheld."
    rest = f"; withheld: {', '.join(withheld)}" if withheld else ""
    return f"{count:,} held-out rows{_listed(metrics)}{rest}."


def _listed(metrics: Metrics) -> str:
    return "".join(f"; {name} {value:.4g}" for name, value in metrics.items())
