"""BLIP with real weights and BERT's real vocabulary."""

import pytest
import skimage.data
import tiny_blip
import torch
import transformers
from conftest import needs_hub
from PIL import Image

import vlmprune
from vlmprune.models.abilities import Decoding, Request

VQA = "Salesforce/blip-vqa-base"
ASKED = {
    "chelsea": ["What animal is this?", "Is it asleep?"],
    "coffee": ["What is on the saucer, beside the cup?"],
    "astronaut": ["What is behind the woman?"],
}


@pytest.mark.slow
@pytest.mark.weekly
def test_real_answers_equal_those_of_plain_transformers():
    model = vlmprune.load(needs_hub(VQA), device="cpu")
    model.enc_token = None  # transformers keeps [CLS]
    requests = [Request(Image.fromarray(getattr(skimage.data, name)()), texts) for name, texts in ASKED.items()]
    plain, expected = transformers.BlipForQuestionAnswering.from_pretrained(VQA), []
    processor = transformers.AutoProcessor.from_pretrained(VQA)
    for request in requests:
        for question in request.questions:
            ids = plain.generate(**processor(request.image, question, return_tensors="pt"), num_beams=3, max_length=10)
            expected.append(processor.decode(ids[0], skip_special_tokens=True))
    assert [reply.text for reply in model.answer(requests, Decoding())] == expected
    assert expected[0] == "cat"


def test_a_file_without_a_vocabulary_takes_berts(tmp_path):
    needs_hub(VQA)
    file = tiny_blip.original(tmp_path)
    (tmp_path / "vocab.txt").unlink()
    state = torch.load(file)["model"]
    torch.save(state | {"text_encoder.embeddings.word_embeddings.weight": torch.zeros(30524, 64)}, file)
    model, text = vlmprune.load(file, arch="blip-retrieval"), "Zoë's 2 Snowboards, side-by-side?"
    assert model.processor.tokenizer(text).input_ids == transformers.AutoTokenizer.from_pretrained(VQA)(text).input_ids
    assert model.processor.tokenizer.convert_tokens_to_ids(["[DEC]", "[ENC]"]) == [30522, model.enc_token]
