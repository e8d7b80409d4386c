"""Whether a metric improves downwards or upwards, where its name leaves no doubt."""

import re

from fedwarden.errors import InputError

_LOWER = re.compile(
    r"loss|err|error|bce|brier|ce|cross_?entropy|log_?loss|nll|perplexity|ppl|ece"
    r"|l1|l2|mae|mape|mse|msle|rmse|rmsle|smape|cer|wer|eer|fnr|fpr|fid|hausdorff|hd95"
)
_HIGHER = re.compile(
    r"acc|accuracy|auc|auroc|roc_?auc|auc_?roc|auprc|pr_?auc|ap|map|f1|kappa|mcc"
    r"|npv|ppv|precision|recall|sensitivity|specificity|tnr|tpr|dice|iou|jaccard|miou"
    r"|c_?index|concordance|r2|bleu|rouge_?[12l]?|exact_match|mrr|ndcg|psnr|ssim"
)
_QUALIFIER = re.compile(
    r"dev|eval|test|train|training|val|valid|validation|average|avg|balanced|macro|mean|median"
    r"|micro|total|weighted|absolute|root|squared|character|word|rate|score"
)
"""Words that say on what data, or how, a metric is taken, and never turn it round."""
_REVERSING = re.compile(
    r"|\d+|neg|negated|negative|minus|inv|inverse|inverted|reciprocal|over"
    r"|delta|decrease|drop|gain|improvement|reduction"
)
"""Words that may turn a loss round. The empty one is what a leading minus sign leaves."""


def lower_is_better(metric: str) -> bool:
    """Only a `*_loss` may have unknown words, since one such as `reduction` reverses the rest."""
    words = re.split(r"[ _/.-]", re.sub(r"top[_-]?\d+[ _-]?|@\d+$", "", metric.casefold()))
    words = [word for word in words if not _QUALIFIER.fullmatch(word)]
    name = "_".join(words)
    if _LOWER.fullmatch(name) or (
        name.endswith("_loss") and not any(map(_REVERSING.fullmatch, words))
    ):
        return True
    if _HIGHER.fullmatch(name):
        return False
    raise InputError(
        f"the name of the best_metric {metric!r} does not tell whether a higher or a lower value "
        'is better: set best_direction to "higher" or "lower"'
    )
