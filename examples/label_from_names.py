"""Label sentences from the names of their classes alone, and list the ones to check first.

Give it a text file with a sentence on each line, and the names. It needs sentence-transformers.
"""

import argparse
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("names", nargs="+", help="such as: sports business 'world news'")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--out", type=Path, default="labels.txt", help="gets a label on each line")
args = parser.parse_args()

texts = args.file.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
encoder = SentenceTransformer(args.model)
X, vectors = (encoder.encode(part, normalize_embeddings=True) for part in (texts, args.names))

model = ContextDiffusionClassifier(class_embeddings=dict(zip(args.names, vectors, strict=True)))
labels = model.fit_predict(X)
nearest = np.array(args.names)[(X @ vectors.T).argmax(1)]

for name in args.names:
    print(f"{name}: {sum(labels == name)} rows; by the nearest name, {sum(nearest == name)}")
print("Check these first, and pass your answers to model.update(rows, answers):")
for row in model.suggest(5):
    print(f"  {row}: {labels[row]} ({model.confidence_[row]:.0%}) {texts[row][:70]!r}")
args.out.write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
