"""Images and audio as prompts, on small random models. CONSTRAIN_LONG=1 adds the real ones."""

import base64
import functools
import shutil
import subprocess
import threading
import wave
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pydantic
import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

import constrain
from constrain.generation.inputs.prompts import encode_prompts, list_prompts
from tests.support.answer_models import long_only

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHISPER = "openai/whisper-tiny"
COMMANDS = ["turn on the light", "open the door", "play some music"]
CODE = constrain.Regex(r"\d-abcdef-\d")


@functools.cache
def processor(name):
    options = {"do_image_splitting": False} if name == SMOLVLM else {}
    return transformers.AutoProcessor.from_pretrained(name, **options)


@functools.cache
def tiny(name):
    config = transformers.AutoConfig.from_pretrained(name)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    if name == SMOLVLM:
        config.vision_config.update(sizes | {"num_hidden_layers": 0})
        config.text_config.update(sizes | {"num_hidden_layers": 1, "num_key_value_heads": 1})
        kind = transformers.AutoModelForImageTextToText
    else:
        config.update({"d_model": 12, "encoder_layers": 0, "decoder_layers": 1, "init_std": 0.5})
        kind = transformers.AutoModelForSpeechSeq2Seq
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind.from_config(config, dtype=torch.float32).eval()
    model.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return model


def asked(part, text="What is it?"):
    return [{"role": "user", "content": [part, {"type": "text", "text": text}]}]


def test_an_image_is_encoded_as_its_processor_would_in_any_form(tmp_path):
    reader, image = processor(SMOLVLM), Image.new("RGB", (9, 9), "red")
    image.save(path := tmp_path / "red.png")
    expected = reader.apply_chat_template(
        asked({"type": "image", "image": image}),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    parts = [{"type": "image", "image": image}, {"type": "image", "path": str(path)}]
    parts.append({"type": "image_url", "image_url": {"url": path}})

    for prompt in encode_prompts(reader, list_prompts(list(map(asked, parts)), reader)):
        assert prompt.tokens == expected["input_ids"][0].tolist()
        assert torch.equal(prompt.features["pixel_values"], expected["pixel_values"])

    chat = [{"role": "system", "content": "Be brief."}, *asked(parts[0])]
    [prompt] = encode_prompts(reader, list_prompts(chat, reader))
    assert "Be brief." in reader.decode(prompt.tokens)


@pytest.fixture
def image_server(tmp_path):
    """The address of an image on the loopback, and the requests that have come for it."""
    Image.new("RGB", (9, 9), "red").save(tmp_path / "red.png")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/red.png", requests
        server.shutdown()


def test_an_address_is_fetched_only_if_the_caller_allows_it(image_server, tmp_path):
    model, reader, (url, requests) = tiny(SMOLVLM), processor(SMOLVLM), image_server
    parts = [{"type": "image", key: url} for key in ("image", "url", "path", "base64")]
    parts += [{"type": "image", "image": [url]}, {"type": "image_url", "image_url": {"url": url}}]
    for part in parts:
        with pytest.raises(ValueError, match="message 0: .*fetch_urls=True"):
            constrain.generate(model, reader, asked(part), CODE)
    with pytest.raises(ValueError, match="fetch_urls=True"):
        constrain.classify(model, reader, asked(part), ["red", "blue"])
    with pytest.raises(ValueError, match="fetch_urls=True"):
        list_prompts(
            [{"role": "user", "content": [{"type": "audio", "url": url}]}], processor(WHISPER)
        )
    data = base64.b64encode((tmp_path / "red.png").read_bytes()).decode()
    inline = asked({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}})
    expected = constrain.generate(model, reader, inline, CODE)
    assert not requests

    assert constrain.generate(model, reader, asked(part), CODE, fetch_urls=True) == expected
    assert constrain.classify(model, reader, asked(part), ["red", "blue"], fetch_urls=True)
    assert requests == ["/red.png"] * 2


def test_a_url_opens_no_file_unless_the_caller_allows_it(tmp_path, monkeypatch):
    reader = processor(SMOLVLM)
    monkeypatch.chdir(tmp_path)
    for name in ("red.png", "like/base64"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (9, 9), "red").save(name, "PNG")
        parts = [{"type": "image", key: name} for key in ("url", "base64")]
        parts += [{"type": "image_url", "image_url": {"url": name}}]
        parts += [{"type": "image_url", "path": name}, {"type": "image", "image": {"url": name}}]
        for part in parts:
            with pytest.raises(ValueError, match="give a file as a pathlib.Path"):
                list_prompts(asked(part), reader)
            assert list_prompts(asked(part), reader, fetch_urls=True)
    data = base64.b64encode((tmp_path / "red.png").read_bytes()).decode()
    assert list_prompts(asked({"type": "image", "base64": data}), reader)


def test_images_and_text_share_a_call_and_each_gets_its_own_answer():
    model, reader = tiny(SMOLVLM), processor(SMOLVLM)
    red, blue = (Image.new("RGB", (9, 9), colour) for colour in ("red", "blue"))
    prompts = [asked({"type": "image", "image": red}), "Only words:", blue]

    together = constrain.generate(model, reader, prompts, CODE)
    labels = constrain.classify(model, reader, prompts, ["red", "dark blue"])

    for prompt, result, probabilities in zip(prompts, together, labels, strict=True):
        [alone] = constrain.generate(model, reader, prompt, CODE, draft=False)
        assert result.text == alone.text
        assert result.confidence == pytest.approx(alone.confidence, rel=1e-3)
        [expected] = constrain.classify(model, reader, prompt, ["red", "dark blue"])
        assert probabilities == pytest.approx(expected, rel=1e-3)


def test_audio_is_the_same_in_any_form_and_at_any_rate(tmp_path):
    def tone(rate):
        return np.sin(np.arange(rate) * 2 * np.pi * 440 / rate) / 2

    with wave.open(str(path := tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 2, 22050, 0, "NONE", ""))
        file.writeframes((tone(22050).repeat(2) * 2**15).astype(np.int16).tobytes())
    reader = processor(WHISPER)
    message = [{"role": "user", "content": [{"type": "audio", "audio": tone(16000)}]}]
    prompts = [tone(16000), {"array": tone(44100), "sampling_rate": 44100}, path, message]

    first, *others = encode_prompts(reader, list_prompts(prompts, reader))
    for other in others:
        assert torch.allclose(
            *(each.features["input_features"] for each in (first, other)), atol=0.02
        )
    drafted, plain = (
        constrain.generate(tiny(WHISPER), reader, prompts[:1], CODE, language="en", draft=draft)
        for draft in (True, False)
    )
    assert drafted == plain and plain[0].error is None


@pytest.mark.parametrize(
    ("name", "prompt", "kind", "message"),
    [
        (WHISPER, np.zeros(16000 * 31), constrain.LimitExceeded, "prompt 0: .* lasts 31.0 s"),
        (WHISPER, "speech.wav", ValueError, "prompt 0 is text"),
        (WHISPER, asked({"type": "audio", "audio": np.zeros(9)}), ValueError, "without text"),
        (SMOLVLM, asked({"type": "audio", "audio": np.zeros(9)}), ValueError, "cannot read audio"),
        (SMOLVLM, asked({"type": "image"}), ValueError, "message 0: .* needs 'image'"),
    ],
)
def test_media_that_would_not_reach_the_model_are_refused(name, prompt, kind, message):
    with pytest.raises(kind, match=message):
        constrain.generate(tiny(name), processor(name), prompt, CODE)


@long_only
def test_smolvlm_reads_a_receipt():
    class Receipt(pydantic.BaseModel):
        shop: str
        total: float

    image = Image.new("RGB", (512, 512), "white")
    text = "GREEN BAKERY\n\nBread    3.50\nCoffee    4.25\n\nTOTAL    7.75"
    ImageDraw.Draw(image).text((40, 60), text, "black", ImageFont.load_default(44))
    kind = transformers.AutoModelForImageTextToText
    model = kind.from_pretrained(SMOLVLM, dtype=torch.float32)
    prompt = asked({"type": "image", "image": image}, "Give the shop and the total as JSON.")

    [result] = constrain.generate(model, processor(SMOLVLM), prompt, Receipt, max_new_tokens=60)

    assert (result.value.shop.upper(), result.value.total) == ("GREEN BAKERY", 7.75)


@long_only
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs the program espeak-ng")
def test_whisper_picks_the_command_that_was_spoken(tmp_path):
    paths = [tmp_path / f"{command}.wav" for command in COMMANDS]
    for command, path in zip(COMMANDS, paths, strict=True):
        subprocess.run(["espeak-ng", "-w", path, command], check=True)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)

    results = constrain.generate(model, processor(WHISPER), paths, constrain.Choice(COMMANDS))
    answers = constrain.classify(model, processor(WHISPER), paths, COMMANDS, language="en")

    assert [result.value for result in results] == COMMANDS
    assert [max(answer, key=answer.get) for answer in answers] == COMMANDS
