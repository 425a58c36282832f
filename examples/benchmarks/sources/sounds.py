"""Recorded speech by language, as log-mel features and through Whisper's encoder.

Most languages have one speaker, so the voice and the microphone tell the class too.
"""

import numpy as np
import torch
from scipy.signal import resample_poly

from sources import download

ROWS, RATE = 2000, 16_000


def read(path):
    """One second, from where the sound first reaches a tenth of its peak."""
    import soundfile

    with soundfile.SoundFile(path) as file:
        wave = file.read(3 * file.samplerate, "float32", always_2d=True).mean(1)
        wave = resample_poly(wave, RATE, file.samplerate)
    wave /= abs(wave).max() + 1e-9
    return wave[np.argmax(abs(wave) > 0.1) :][:RATE]


@torch.no_grad()
def save(folder, name, clips):
    """`clips` maps paths to classes. The log-mel features are 40 bands at 10 times."""
    from transformers import WhisperFeatureExtractor, WhisperModel

    paths = np.random.default_rng(0).permutation(sorted(clips))[:ROWS]
    y = np.unique([clips[path] for path in paths], return_inverse=True)[1]
    mel = WhisperFeatureExtractor()(
        [read(path) for path in paths], sampling_rate=RATE, max_length=RATE, return_tensors="pt"
    ).input_features
    coarse = torch.nn.functional.adaptive_avg_pool2d(mel, (40, 10))
    np.savez(folder / f"{name}_mel.npz", x=coarse.half().numpy(), y=y)

    # The encoder expects 30 seconds. One second takes the first 50 of its positions.
    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    model.embed_positions = torch.nn.Embedding.from_pretrained(model.embed_positions.weight[:50])
    model.config.max_source_positions = 50
    x = torch.cat([model(part).last_hidden_state.mean(1) for part in mel.split(50)])
    np.savez(folder / f"{name}_whisper.npz", x=x.half().numpy(), y=y)


def klettres(folder):
    """Letters and syllables, from KDE's program for learning alphabets."""
    source = download.debian("klettres-data") / "usr/share/klettres"
    save(folder, "klettres", {path: path.parts[-3] for path in source.glob("*/*/*.ogg")})


def asterisk(folder):
    """The prompts of a telephone exchange."""
    clips = {}
    for language in ("en", "es", "fr", "it", "ru"):
        paths = download.debian(f"asterisk-core-sounds-{language}-wav").rglob("*.wav")
        # This leaves out the empty files, and those of silence.
        spoken = (p for p in paths if p.stat().st_size > 1000 and p.parent.name != "silence")
        clips |= dict.fromkeys(spoken, language)
    save(folder, "asterisk", clips)
