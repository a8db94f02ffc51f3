"""In which layer of DistilBERT do single channels separate the classes?

    pip install transformers
    python docs/examples/transformer_layers.py

Downloads the model, and prints each layer's mean Fisher score for two ways to label the same
generated sentences. Their topic shows in single words. Their sentiment does not: "not good" is
negative and "not bad" is positive, so that each word occurs equally often in both classes.
"""

from itertools import product

import torch
from transformers import AutoModel, AutoTokenizer

from xfscore.torch import score_layers

MODEL = "distilbert/distilbert-base-uncased"
TOPICS = (["soup", "pizza", "salad"], ["film", "novel", "concert"])
ADJECTIVES = (["bad", "awful", "terrible", "poor"], ["good", "great", "excellent", "wonderful"])


def sentences():
    """Each sentence with its topic and its sentiment."""
    for topic, praise, negated in product((0, 1), repeat=3):
        for noun, adjective in product(TOPICS[topic], ADJECTIVES[praise]):
            for text in ("The {} was {} {}.", "We thought that the {} was {} {} at all times."):
                adverb = "not" if negated else "very"
                yield text.format(noun, adverb, adjective), topic, praise ^ negated


def main():
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    texts, topics, sentiments = zip(*sentences(), strict=True)

    def batches(labels):
        for start in range(0, len(texts), 32):
            rows = slice(start, start + 32)
            batch = tokenizer(
                texts[rows], padding=True, return_token_type_ids=False, return_tensors="pt"
            )
            yield batch, torch.tensor(labels[rows])

    means = {}
    for task, labels in {"topic": topics, "sentiment": sentiments}.items():
        layers = ["embeddings", "transformer.layer.*"]
        scores = score_layers(model, batches(labels), layers, channel_dim=-1)
        means[task] = {name: channels.mean().item() for name, channels in scores.items()}
    print(f"{'layer':<20}", *(f"{task:>10}" for task in means))
    for name in means["topic"]:
        print(f"{name:<20}", *(f"{column[name]:10.4f}" for column in means.values()))
    for task, column in means.items():
        print(f"The {task} is best separated in {max(column, key=column.get)}.")
    return means


if __name__ == "__main__":
    main()
