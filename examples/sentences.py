"""Sentence embeddings from a model on the Hugging Face hub."""

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def embed(texts, name=MINILM):
    """The mean of each text's token vectors, scaled to unit length."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    embeddings = np.empty((len(texts), model.config.hidden_size), np.float32)
    by_length = np.argsort([len(text) for text in texts])  # so that a batch needs little padding
    for rows in np.array_split(by_length, max(len(texts) // 16, 1)):
        batch = [texts[row] for row in rows]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        vectors = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        embeddings[rows] = torch.nn.functional.normalize(vectors.sum(dim=1))
    return embeddings
