"""Images, audio and video, which reach a model through its processor."""

import os
import re
import wave
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import ProcessorMixin
from transformers.audio_utils import load_audio
from transformers.image_utils import is_pil_image, load_image

from constrain.errors import LimitExceeded
from constrain.replies.chats.messages import Message, media_kind

_READERS = {"image": "image_processor", "audio": "feature_extractor", "video": "video_processor"}
_SOURCES = ("url", "path", "base64")
# Any scheme but `data`, since the readers of audio and video know many. One letter is a drive.
_ADDRESS = re.compile(r"\s*(?!data:)[a-z][a-z0-9+.-]+:", re.IGNORECASE)
_INLINE = re.compile(r"(data:[^,]*,)?[\w\s+/=-]*", re.ASCII)


def is_processor(preprocessor: Any) -> bool:
    return isinstance(preprocessor, ProcessorMixin)


def tokenizer_of(preprocessor: Any) -> Any:
    return preprocessor.tokenizer if is_processor(preprocessor) else preprocessor


def bare_part(processor: Any, prompt: Any) -> dict[str, Any] | None:
    """The part of a message that a prompt stands for, if it is just an image or a recording."""
    is_array = isinstance(prompt, np.ndarray | torch.Tensor)
    if _is_picture(prompt) or (is_array and prompt.ndim == 3):
        return {"type": "image", "image": prompt}
    if is_array or (isinstance(prompt, Mapping) and "sampling_rate" in prompt):
        return {"type": "audio", "audio": prompt}
    if isinstance(prompt, os.PathLike):
        kind = "image" if _reader(processor, "image") else "audio"
        return {"type": kind, kind: prompt}
    return None


def media_parts(messages: Sequence[Message]) -> list[Mapping[str, Any]]:
    contents = (message.get("content") for message in messages)
    lists = (content for content in contents if isinstance(content, list | tuple))
    return [part for content in lists for part in content if media_kind(part)]


def in_processor_form(processor: Any, message: Message, fetch_urls: bool) -> Message:
    """The message with each image or recording in the one form that processors all take."""
    content = message.get("content")
    if not isinstance(content, list | tuple):
        return message
    parts = [_part(processor, part, fetch_urls) if media_kind(part) else part for part in content]
    return {**message, "content": parts}


def _is_picture(value: Any) -> bool:
    return bool(is_pil_image(value))  # type: ignore[no-untyped-call]


def _reader(processor: Any, kind: str) -> Any:
    return getattr(processor, _READERS[kind], None) or getattr(processor, f"{kind}_processor", None)


def _part(processor: Any, part: Mapping[str, Any], fetch_urls: bool) -> dict[str, Any]:
    kind = str(media_kind(part))
    if (reader := _reader(processor, kind)) is None:
        raise ValueError(f"{type(processor).__name__} cannot read {kind}")
    names = (kind, f"{kind}_url", f"input_{kind}", *_SOURCES)
    key = next((name for name in names if part.get(name) is not None), kind)
    source: Any = part.get(key)
    # Services fill the other fields, and all of OpenAI's, with what their users have sent.
    may_name_a_file = part["type"] == kind and key in (kind, "path")
    if isinstance(source, Mapping) and "sampling_rate" not in source:  # as OpenAI nests it
        source, may_name_a_file = source.get("url", source.get("data")), False
    if source is None:
        raise ValueError(f"a part of type {kind!r} needs {kind!r}, 'url' or 'path'")
    if isinstance(source, os.PathLike):
        if not os.path.isfile(source):
            raise ValueError(f"there is no file {source}")
        source = os.path.abspath(source)
    elif not fetch_urls:
        _check_untrusted(source, may_name_a_file)
    if kind == "audio":
        source = _samples(reader, source, part.get("sampling_rate"))
    elif kind == "image" and (isinstance(source, str) or _is_picture(source)):
        source = load_image(source)  # it also turns a photograph the right way up
    return {"type": kind, kind: source}


def _check_untrusted(source: Any, may_name_a_file: bool) -> None:
    """Whoever wrote it could make this machine call any host that it can reach, or read a file."""
    # A video may be a list of frames.
    for inner in source if isinstance(source, list | tuple) else ():
        _check_untrusted(inner, may_name_a_file)
    if not isinstance(source, str) or (may_name_a_file and os.path.isfile(source)):
        return
    if _ADDRESS.match(source):
        raise ValueError(
            f"{source!r:.100} is an address; to have it fetched, pass fetch_urls=True, "
            "but only if you trust the messages"
        )
    if not may_name_a_file and (not _INLINE.fullmatch(source) or os.path.exists(source)):
        raise ValueError(
            f"{source!r:.100} is neither a data: URL nor base64; give a file as a pathlib.Path"
        )


def _samples(extractor: Any, source: Any, rate: int | None) -> NDArray[np.float32]:
    """One channel, from -1 to 1, at the model's rate. A bare array is taken to have that rate."""
    wanted = extractor.sampling_rate
    if isinstance(source, str):
        source, rate = _plain_wave(source) or (load_audio(source, sampling_rate=wanted), wanted)
    elif isinstance(source, Mapping):
        source, rate = source.get("array", source.get("raw")), source["sampling_rate"]
    samples = source.numpy(force=True) if isinstance(source, torch.Tensor) else np.asarray(source)
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2) or not samples.size:
        raise ValueError("audio is an array of samples, a file, or {'array', 'sampling_rate'}")
    if samples.dtype.kind == "i":
        samples = samples / -np.iinfo(samples.dtype).min
    if samples.ndim == 2:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    if rate is not None and rate != wanted:
        length = round(len(samples) * wanted / rate)
        samples = np.fft.irfft(np.fft.rfft(samples), length) * (length / len(samples))
    return np.asarray(samples, dtype=np.float32)


def _plain_wave(path: str) -> tuple[NDArray[np.int16], int] | None:
    """16-bit WAV, which needs none of the packages with which transformers reads audio."""
    with suppress(OSError, EOFError, wave.Error), wave.open(path) as file:
        if file.getsampwidth() == 2:
            samples = np.frombuffer(file.readframes(file.getnframes()), dtype=np.int16)
            return samples.reshape(-1, file.getnchannels()), file.getframerate()
    return None


def features_without_template(processor: Any, messages: Sequence[Message]) -> Any:
    """The inputs of a model that is given one image or recording and no words, as Whisper is."""
    parts = media_parts(messages)
    if len(parts) != 1 or len(messages) != 1 or len(messages[0]["content"]) != 1:
        raise ValueError(
            f"{type(processor).__name__} has no chat template, "
            "so a prompt is one image or one recording, without text"
        )
    [part] = parts
    if part["type"] != "audio":
        return processor(**{part["type"] + "s": part[part["type"]]}, return_tensors="pt")
    extractor, samples = _reader(processor, "audio"), part["audio"]
    rate, most = extractor.sampling_rate, getattr(extractor, "n_samples", len(samples))
    if len(samples) > most:  # the rest would be cut off without a word
        raise LimitExceeded(
            f"the recording lasts {len(samples) / rate:.1f} s, and the model hears {most // rate} s"
        )
    return extractor(samples, sampling_rate=rate, return_attention_mask=True, return_tensors="pt")
