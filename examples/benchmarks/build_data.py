"""Download the benchmarks' data from its public sources, and write the folder that they read.

The embeddings need the package sentence-transformers, and download models from Hugging Face.
The sounds, WordNet and the fortunes come through Debian's `apt-get download`.
"""

import common
from sources import embeddings, geometry, masks, named, pixels, sounds, texts, uci

BUILDERS = [
    *(pixels.mnist, pixels.fashion_mnist, pixels.usps, pixels.sslbook, pixels.omniglot),
    *(geometry.planetoid, geometry.heterophilous, geometry.modelnet10),
    *(masks.horses, masks.huts, masks.cells),
    *(embeddings.banking77, embeddings.ag_news, embeddings.cifar25),
    *(texts.wordnet, texts.fortunes, texts.devices, sounds.klettres, sounds.asterisk),
    *(texts.trec, uci.tables, named.packages, named.nouns),
    # These read what the builders above wrote.
    *(embeddings.fashion_resnet50, embeddings.mnist_dinov2),
    *(texts.banking77_distilbert, texts.trec_e5, named.class_names),
]

if __name__ == "__main__":
    builders = {build.__name__: build for build in BUILDERS}
    parser = common.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=builders, default=list(builders))
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for name in args.sets:
        builders[name](args.data)
        print(f"Built {name}", flush=True)
