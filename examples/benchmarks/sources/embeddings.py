"""Texts and images, through pretrained models from Hugging Face."""

import csv

import common
import numpy as np
import torch

from sources import download


def read_csv(url):
    with download.file(url).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def save_sentences(path, texts, names):
    from sentence_transformers import SentenceTransformer

    x = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(list(texts))
    classes, y = np.unique(names, return_inverse=True)
    np.savez(path, x=np.float16(x), y=y, class_names=classes, text=texts)


def banking77(folder):
    """8,000 of the training and test rows, shuffled."""
    rows = []
    for part in ("train", "test"):
        url = download.github("PolyAI-LDN/task-specific-datasets", f"banking_data/{part}.csv")
        rows += read_csv(url)[1:]
    kept = [rows[row] for row in np.random.RandomState(0).permutation(len(rows))[:8000]]
    save_sentences(folder / "banking77_minilm.npz", *zip(*kept, strict=True))


def ag_news(folder):
    """The first 5,000 test rows, each with its title and description."""
    rows = read_csv(download.github("mhjabreel/CharCnn_Keras", "data/ag_news_csv/test.csv"))[:5000]
    topics = {"1": "world", "2": "sports", "3": "business", "4": "science"}
    texts, names = [" ".join(row[1:]) for row in rows], [topics[row[0]] for row in rows]
    save_sentences(folder / "ag_news_minilm.npz", texts, names)


def cifar25(folder):
    """The test images of every fourth class of CIFAR-100, shuffled."""
    from transformers import AutoModel

    source = download.archive("https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz")
    # A record is a coarse class, a fine class, and three planes of pixels.
    records = np.fromfile(source / "cifar-100-binary" / "test.bin", np.uint8).reshape(-1, 3074)
    records = np.concatenate([records[records[:, 1] == fine] for fine in range(0, 100, 4)])
    records = records[np.random.RandomState(0).permutation(len(records))]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model, parts = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for images in torch.tensor(records[:, 2:]).view(-1, 3, 32, 32).split(50):
        images = torch.nn.functional.interpolate(images / 255, 224, mode="bicubic").clamp(0, 1)
        with torch.no_grad():
            parts.append(model((images - mean) / deviation).pooler_output)
    np.savez(folder / "cifar25_dinov2.npz", x=torch.cat(parts).half().numpy(), y=records[:, 1] // 4)


@torch.no_grad()
def fashion_resnet50(folder):
    """The first 2,500 test images of Fashion-MNIST, through a ResNet-50 at 96 pixels a side."""
    from transformers import AutoModel

    x, y = (part[:2500] for part in common.load(folder, "fashion_mnist_10k"))
    model, parts = AutoModel.from_pretrained("microsoft/resnet-50").eval(), []
    for images in x.view(-1, 1, 28, 28).split(50):
        images = torch.nn.functional.interpolate(images / 255, 96, mode="bilinear")
        parts.append(model(((images - 0.449) / 0.226).expand(-1, 3, -1, -1)).pooler_output)
    np.savez(folder / "fashion_resnet50.npz", x=torch.cat(parts).flatten(1).numpy(), y=y.numpy())


@torch.no_grad()
def mnist_dinov2(folder):
    """The first 2,000 test images of MNIST, through DINOv2 at 56 pixels a side."""
    from transformers import AutoModel

    x, y = (part[:2000] for part in common.load(folder, "mnist_10k"))
    model, parts = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for images in x.view(-1, 1, 28, 28).split(50):
        images = torch.nn.functional.interpolate(images / 255, 56, mode="bilinear")
        parts.append(model(((images - 0.449) / 0.226).expand(-1, 3, -1, -1)).pooler_output)
    np.savez(folder / "mnist_dinov2.npz", x=torch.cat(parts).half().numpy(), y=y.numpy())
