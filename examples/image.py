"""Read a picture of a receipt: `python examples/image.py [PICTURE]`. It needs Pillow."""

import sys

from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel
from transformers import AutoModelForImageTextToText, AutoProcessor

import constrain

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
model = AutoModelForImageTextToText.from_pretrained(NAME, dtype="float32")
processor = AutoProcessor.from_pretrained(NAME, do_image_splitting=False)


class Receipt(BaseModel):
    shop: str
    total: float


def drawn_receipt() -> Image.Image:
    image = Image.new("RGB", (512, 512), "white")
    text = "GREEN BAKERY\n\nBread    3.50\nCoffee    4.25\n\nTOTAL    7.75"
    ImageDraw.Draw(image).text((40, 60), text, "black", ImageFont.load_default(44))
    return image


picture = Image.open(sys.argv[1]) if len(sys.argv) > 1 else drawn_receipt()
question = {"type": "text", "text": "Give the shop and the total as JSON."}
messages = [{"role": "user", "content": [{"type": "image", "image": picture}, question]}]
[result] = constrain.generate(model, processor, messages, Receipt, max_new_tokens=60)
print(repr(result.value))
