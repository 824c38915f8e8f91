"""Classify sentences by sentiment when their topic gives it away in the training data.

    pip install ".[torch,plot]" transformers
    python examples/text_shortcut.py

The sentences come from templates, so that no data has to be downloaded. To use your own, replace
`reviews` by your texts and labels.
"""

import numpy as np
from sentences import embed

import stablefit as sf

THINGS = [
    ["novel", "biography", "thriller", "memoir", "paperback", "story collection"],
    ["blender", "frying pan", "kettle", "chef's knife", "toaster", "coffee grinder"],
]
DETAILS = [
    ["set in Lisbon", "about the war", "with twelve chapters", "by a young author", "on exile"],
    ["made of steel", "for the stove", "with a long cord", "for daily cooking", "with a lid"],
]
USES = [
    ["I read it on the train", "Our reading group chose it", "The library had no copy"],
    ["I use it at breakfast", "It goes in the dishwasher", "It stands by the oven"],
]
VERDICTS = [
    ["It let me down", "Not for me", "I expected more", "Skip it", "It went back", "One star"],
    ["It won me over", "Just right", "Better than I expected", "Get it", "A keeper", "Five stars"],
]


def reviews(count, agreement, rng):
    """In `agreement` of them, a bad review is of a book and a good one of a kitchen tool."""
    y = rng.integers(2, size=count)
    topics = np.where(rng.random(count) < agreement, y, 1 - y)
    texts = [
        f"This is a {rng.choice(THINGS[topic])} {rng.choice(DETAILS[topic])}. "
        f"{rng.choice(USES[topic])}. {rng.choice(VERDICTS[label])}."
        for topic, label in zip(topics, y, strict=True)
    ]
    return texts, y


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    (texts, y), (new_texts, new_y) = reviews(400, 0.95, rng), reviews(400, 0.5, rng)
    X, new_X = embed(texts), embed(new_texts)

    model = sf.ContextClassifier().fit(X, y)
    print(model.report(), end="\n\n")
    for cluster, rows in model.report().examples.items():
        print(f"Cluster {cluster}: {texts[rows[0]]}")
    sf.plot.contexts(model).savefig("contexts.png")

    plain = sf.ContextClassifier().fit(X, y, contexts=np.zeros(len(y)))  # one context: no offsets
    print("\nAccuracy where the topic says nothing:")
    print(
        f"  without offsets {plain.score(new_X, new_y):.0%}, with {model.score(new_X, new_y):.0%}"
    )
