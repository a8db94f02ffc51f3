"""Find the neurons and attention heads of GPT-2 that detect five concepts, in one sweep.

    pip install transformers scikit-learn
    python docs/examples/find_neurons.py

Downloads the model. The sentences are generated from a template, in which each concept is present
or not, independently of the others. They are scored at their final full stop, so a neuron can only
know of a concept through attention. The best neurons and the best head by AUC are then checked with
a probe, on sentences with other nouns, verbs and places. Prints its accuracy; guessing gives 50%.
"""

import random
from functools import partial

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoTokenizer

import xfscore
from xfscore.torch import score_layers

MODEL = "openai-community/gpt2"
# The heads lie side by side in what the output projection receives.
NEURONS, HEADS, HEAD_SIZE = "h.*.mlp.act", "h.*.attn.c_proj:input", 64
CONCEPTS = ("animal", "plural", "past", "negated", "city")
PROBE_SIZES = (1, 4, 16)

# Every other word is held out.
PEOPLE = ["doctor", "farmer", "teacher", "pilot", "lawyer", "singer", "student", "soldier"]
ANIMALS = ["dog", "cat", "horse", "rabbit", "bird", "lion", "cow", "monkey"]
VERBS = ["walk", "play", "wait", "jump", "rest", "stay", "work", "wander"]
PLACES = ["town", "prison", "silence", "bed", "winter", "public", "peace", "daylight"]
CITIES = ["Paris", "Tokyo", "London", "Berlin", "Madrid", "Cairo", "Boston", "Sydney"]


def sentences(count, held_out):
    """Such as "The dogs never walked in Paris.", and a 0/1 matrix of sentences by concepts."""
    rng = random.Random(held_out)

    def pick(words):
        return rng.choice(words[held_out::2])

    texts, y = [], [[rng.randrange(2) for _ in CONCEPTS] for _ in range(count)]
    for animal, plural, past, negated, city in y:
        subject = pick(ANIMALS if animal else PEOPLE) + ("s" if plural else "")
        adverb = "never" if negated else pick(["often", "always", "usually", "sometimes"])
        verb = pick(VERBS) + ("ed" if past else "" if plural else "s")
        texts.append(f"The {subject} {adverb} {verb} in {pick(CITIES if city else PLACES)}.")
    return texts, torch.tensor(y)


@torch.no_grad()
def activations(model, batch):
    """For the probes: each block's neurons and heads at the last token, by the layer's name."""
    last = torch.arange(len(batch["input_ids"])), batch["attention_mask"].sum(1) - 1
    found, hooks = {}, []
    for number, block in enumerate(model.h):

        def keep_neurons(module, inputs, output, number=number):
            found[f"h.{number}.mlp.act"] = output[last]

        def keep_heads(module, inputs, output, number=number):
            found[f"h.{number}.attn.c_proj:input"] = inputs[0][last]

        hooks.append(block.mlp.act.register_forward_hook(keep_neurons))
        hooks.append(block.attn.c_proj.register_forward_hook(keep_heads))
    model(**batch)
    for hook in hooks:
        hook.remove()
    return found


def probe(kept, train, test, concept):
    """The held-out accuracy of a logistic regression on the ``kept`` channels of each layer."""

    def data(found, y):
        return torch.cat([found[name][:, kept[name]] for name in kept], 1), y[:, concept]

    classifier = make_pipeline(StandardScaler(), LogisticRegression())
    return classifier.fit(*data(*train)).score(*data(*test))


def best_head(strength):
    """The layer and the number of the head whose channels are strongest on average."""
    by_head = {name: values.view(-1, HEAD_SIZE).mean(1) for name, values in strength.items()}
    kept = xfscore.select(by_head, k=1)
    return next((name, heads.item()) for name, heads in kept.items() if len(heads))


def main():
    torch.manual_seed(0)
    model = AutoModel.from_pretrained(MODEL, use_cache=False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    encode = partial(tokenizer, padding=True, return_tensors="pt")
    (texts, y), (new_texts, new_y) = sentences(192, False), sentences(192, True)

    batches = [(encode(texts[i : i + 64]), y[i : i + 64]) for i in range(0, len(texts), 64)]
    options = {"score_func": xfscore.auc, "per_target": True, "channel_dim": -1, "pool": "last"}
    auc = score_layers(model, batches, [NEURONS, HEADS], **options)  # Each is concepts by channels.

    train = activations(model, encode(texts)), y
    test = activations(model, encode(new_texts)), new_y
    results = {}
    for concept, label in enumerate(CONCEPTS):
        # An AUC near 0 detects the concept as well as one near 1.
        strength = {name: (values[concept] - 0.5).abs() for name, values in auc.items()}
        neurons = {name: strength.pop(name) for name in auc if name.endswith("act")}
        rankings = {
            "AUC": neurons,
            # The usual choice for sparse probes.
            "mean difference": {
                name: xfscore.mean_difference(train[0][name], y[:, concept]).abs()
                for name in neurons
            },
            "random": {name: torch.rand(len(values)) for name, values in neurons.items()},
        }
        row = results[label] = {
            (method, k): probe(xfscore.select(scores, k=k), train, test, concept)
            for method, scores in rankings.items()
            for k in PROBE_SIZES
        }
        layer, head = best_head(strength)
        heads = {
            "AUC": (layer, head),
            "random": best_head({name: torch.rand(len(strength[name])) for name in strength}),
        }
        for method, (name, number) in heads.items():
            channels = torch.arange(HEAD_SIZE) + number * HEAD_SIZE
            row[method, "head"] = probe({name: channels}, train, test, concept)

        kept = xfscore.select(neurons, k=1)
        name, neuron = next((name, kept[name].item()) for name in kept if len(kept[name]))
        print(
            f"{label}: neuron {neuron} of {name} (AUC {auc[name][concept, neuron]:.2f}), "
            f"head {head} of {layer}"
        )

    print(f"\n{'chosen by':<16}{'neurons':>8}", *(f"{label:>8}" for label in (*CONCEPTS, "mean")))
    for method, size in results[CONCEPTS[0]]:
        values = [row[method, size] for row in results.values()]
        values.append(sum(values) / len(values))
        print(f"{method:<16}{size:>8}", *(f"{value:8.0%}" for value in values))
    return results


if __name__ == "__main__":
    main()
