"""LLaVA-1.5 from its authors' own folder format, read into transformers' classes."""

from typing import Any

import torch
import transformers
from tokenizers import normalizers
from torch import Tensor

from vlmprune.core.errors import UserError
from vlmprune.models.llava import SYSTEM, Llava
from vlmprune.models.llava_folder import LlavaFolder
from vlmprune.models.weights import read_tensors

IMAGE = "<image>"
OWN_TOWER = "model.vision_tower.vision_tower.vision_model."
PREFIXES = {  # LLaVA's and transformers'; the first that fits applies
    OWN_TOWER: "model.vision_tower.",
    "model.mm_projector.0.": "model.multi_modal_projector.linear_1.",
    "model.mm_projector.2.": "model.multi_modal_projector.linear_2.",
    "model.": "model.language_model.",
    "": "",
}
EMBEDDINGS = "model.language_model.embed_tokens.weight"
CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}" + SYSTEM + " {% endif %}"
    "{% for turn in messages %}"
    "{% set parts = [{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content %}"
    "{% if turn.role != 'system' %}{{ turn.role | upper }}: {% endif %}"
    "{% for part in parts if part.type == 'image' %}{{ '" + IMAGE + "\\n' }}{% endfor %}"
    "{% for part in parts if part.type == 'text' %}{{ part.text }}{% endfor %}"
    "{{ eos_token if turn.role == 'assistant' else ' ' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)


class OriginalLlava(Llava):
    checkpoint: LlavaFolder

    def _read_processor(self) -> Any:
        pads = self.config.image_aspect_ratio == "pad"
        return transformers.LlavaProcessor(
            transformers.LlavaImageProcessorPil.from_pretrained(self.checkpoint.vision.folder, do_pad=pads),
            self._read_tokenizer(),
            patch_size=self.config.vision_config.patch_size,
            vision_feature_select_strategy=self.config.vision_feature_select_strategy,
            num_additional_image_tokens=1,
            chat_template=CHAT_TEMPLATE,
        )

    def _read_tokenizer(self) -> Any:
        """LLaVA tokenizes the text on either side of an image apart, so sentencepiece starts each with a space."""
        llama = transformers.LlamaTokenizer.from_pretrained(self.checkpoint.folder, add_bos_token=True)
        backend = llama.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        backend.pre_tokenizer = None
        # Not a LlamaTokenizer, which would put its own rule back when it is loaded again.
        special = {"pad_token": llama.unk_token} | llama.special_tokens_map
        tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, padding_side="left", **special)
        wanted = self.config.image_token_id
        tokenizer.add_tokens([*(f"<unused{i}>" for i in range(len(tokenizer), wanted)), IMAGE], special_tokens=True)
        if tokenizer.convert_tokens_to_ids(IMAGE) != wanted:
            raise UserError(
                f"The tokenizer of {self.checkpoint.name} has an {IMAGE} token, or more than the model's {wanted:,}. "
                "Put the tokenizer that it was trained with into its folder."
            )
        return tokenizer

    def _read_state(self) -> dict[str, Tensor]:
        """As in LLaVA's loader, the named CLIP is the vision tower, unless the folder's own was trained."""
        own = read_tensors(self.checkpoint.language.weights)
        if not self.checkpoint.language.config.get("unfreeze_mm_vision_tower"):
            own = {name: tensor for name, tensor in own.items() if not name.startswith(OWN_TOWER)}
        clip = {
            OWN_TOWER + part: tensor
            for name, tensor in read_tensors(self.checkpoint.vision.weights).items()
            if (part := name.removeprefix("vision_model.")).startswith(("embeddings.", "encoder.", "pre_", "post_"))
        }
        # Old releases of transformers also saved these two buffers.
        state = {_rename(k): v for k, v in (clip | own).items() if not k.endswith((".inv_freq", ".position_ids"))}
        # The image token's logit is the mean of all others, so greedy decoding never chooses it.
        for name in state.keys() & {EMBEDDINGS, "lm_head.weight"}:
            state[name] = torch.cat([state[name], state[name].mean(0, keepdim=True)])
        # LLaVA runs CLIP in the language model's dtype.
        dtype = state[EMBEDDINGS].dtype if EMBEDDINGS in state else None
        return {name: tensor.to(dtype) for name, tensor in state.items()}


def _rename(name: str) -> str:
    old = next(prefix for prefix in PREFIXES if name.startswith(prefix))
    return PREFIXES[old] + name.removeprefix(old)
