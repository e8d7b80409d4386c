"""`best_metric` is followed in the right direction and in any case, or a setting is asked for."""

import pytest

from fedwarden import InputError
from fedwarden.config.settings import load_settings
from fedwarden.verdicts import Evaluation
from fedwarden.wire.progress import Summary
from fedwarden_aggregator.settings import AggregatorSettings
from support.federation import InProcess
from support.study import run_study

LOWER = [
    *("loss", "val_loss", "eval/loss", "log_loss", "dice_loss", "cross-entropy loss", "RMSE"),
    *("perplexity", "mean error", "mean_squared_error", "top5_error", "brier_score", "hd95"),
    *("wer", "val_CER", "word_error_rate", "fpr", "ece"),
    *("focal_loss", "kl_loss", "val/contrastive_loss", "top1_loss", "l2_loss"),
]
HIGHER = [
    *("accuracy", "auc", "macro_f1", "sensitivity", "specificity", "dice", "r2", "concordance"),
    *("AUC", "roc_auc_score", "val_acc", "top_5_accuracy", "recall@10", "mIoU", "c-index"),
]
UNSURE = [
    *("neg_val_loss", "neg_mean_squared_error", "-loss", "1-auc", "1/loss", "one_minus_dice"),
    *("error_reduction", "loss_improvement", "accuracy_drop", "auc_gap", "loss_accuracy"),
    *("score", "val", "cost", "glossary_recall", "损失"),
    *("negative_focal_loss", "-kl_loss", "1/kl_loss", "inverse_kl_loss", "drop_in_loss"),
]


def best_round(tmp_path, metric, *lines):
    """Of two rounds, in which the metric is 1 and then 2."""
    file = tmp_path / "fedwarden.toml"
    file.write_text("\n".join(["[aggregator]", f'best_metric = "{metric}"', *lines]), "utf-8")
    selector = load_settings(AggregatorSettings, "aggregator", file).best_round_selector()
    rounds = [Summary(n, "", 0, 0, Evaluation(0, 0, 9, {metric.swapcase(): n})) for n in (1, 2)]
    return selector.choose(rounds).summary.round


@pytest.mark.parametrize("metric", LOWER + HIGHER)
def test_a_well_known_name_tells_the_direction(tmp_path, metric):
    assert best_round(tmp_path, metric) == (1 if metric in LOWER else 2)


@pytest.mark.parametrize("metric", UNSURE)
def test_any_other_name_is_refused_with_the_settings_until_its_direction_is_set(tmp_path, metric):
    with pytest.raises(InputError, match=r"fedwarden\.toml.*set best_direction to"):
        best_round(tmp_path, metric)
    assert best_round(tmp_path, metric, 'best_direction = "lower"') == 1
    assert best_round(tmp_path, metric, 'best_direction = "higher"') == 2


def test_a_name_in_another_case_stops_early_and_keeps_the_best_checkpoint(tmp_path):
    options = {"rounds": 8, "min_clients": 3, "best_metric": "AUC", "patience": 3}
    with InProcess(tmp_path, keep_checkpoints=2, **options) as federation:
        status = run_study(federation)
        assert (status.finished_rounds, status.best.metric) == (6, "auc")
        assert status.best.summary.round == 3
        assert federation.checkpoint(3)
