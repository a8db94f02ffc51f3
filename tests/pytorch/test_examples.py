"""The example scripts, and the results that the manual draws from them."""

import runpy
from pathlib import Path

import numpy as np
import pytest


def main_of(script):
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / script))["main"]


@pytest.mark.slow
def test_pruning_by_score_keeps_the_accuracy_that_random_pruning_loses():
    accuracy = main_of("prune_channels.py")(networks=2)
    ours = accuracy["Fisher score"]
    assert ours[64] > 0.88
    assert ours[16] > ours[64] - 0.08
    assert ours[12] > accuracy["random"][12] + 0.1
    assert ours[16] == pytest.approx(accuracy["weight norm"][16], abs=0.08)


@pytest.mark.slow
def test_the_loss_raises_held_out_fscores_at_the_same_accuracy():
    plain, ours = main_of("train_with_fscore_loss.py")(networks=2).values()
    assert ours["F-score"] > 2 * plain["F-score"]
    assert ours["accuracy"] > plain["accuracy"] - 0.02 > 0.87
    assert ours["from 3 features"] > plain["from 3 features"]


@pytest.mark.download
def test_topics_separate_at_once_and_negated_sentiment_only_in_deep_layers():
    means = main_of("transformer_layers.py")()
    topic, sentiment = (list(means[task].values()) for task in ("topic", "sentiment"))
    assert len(topic) == 7
    assert topic[0] > 0.05
    assert sentiment[0] < 1e-3
    assert min(sentiment[-3:]) > 3 * max(sentiment[:4])


@pytest.mark.download
def test_neurons_and_heads_that_are_found_by_auc_detect_their_concepts_in_other_words():
    by_concept = main_of("find_neurons.py")().values()
    mean = {key: np.mean([row[key] for row in by_concept]) for key in next(iter(by_concept))}
    assert len(by_concept) == 5
    assert mean["AUC", 1] > 0.85
    assert min(row["AUC", 16] for row in by_concept) > 0.85
    assert mean["AUC", "head"] > 0.95 > mean["random", "head"]
    for k in (1, 4, 16):
        assert mean["AUC", k] > mean["random", k] + 0.15
        assert mean["AUC", k] == pytest.approx(mean["mean difference", k], abs=0.06)


@pytest.mark.download
def test_a_resnet_that_is_pruned_across_layers_keeps_most_of_its_accuracy():
    accuracy = main_of("prune_resnet.py")()
    ours = accuracy["Fisher score"]
    assert ours[50] > accuracy["unpruned"] - 0.02 > 0.9
    assert ours[10] > 0.85
    for percent, value in ours.items():
        for other in ("weight norm", "random"):  # The manual claims no gain on either.
            assert value == pytest.approx(accuracy[other][percent], abs=0.04)
