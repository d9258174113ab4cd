"""Tiny random chat models of the real architectures. Each function saves one in a folder, and returns the folder."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

DECODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER |= {"num_key_value_heads": 1, "initializer_range": 0.2, "max_position_embeddings": 2048}
ENCODER = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "initializer_range": 0.2}
ENCODER |= {"image_size": 32, "patch_size": 8}
QWEN_TOKENS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
QWEN_TOKENS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}


def template(before, image, after, opening):
    """Every turn is `before`, its parts, and `after`."""
    parts = "{% for part in turn['content'] %}{{ part['text'] if part['type'] == 'text' else '" + image + "' }}"
    turns = "{% for turn in messages %}" + before + parts + "{% endfor %}" + after + "{% endfor %}"
    return turns + "{% if add_generation_prompt %}" + opening + "{% endif %}"


def byte_tokenizer(special, starts=False, **named):
    """A token for each byte."""
    vocabulary = {character: i for i, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<pad>", *special, *named.values()])
    if starts:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    return transformers.TokenizersBackend(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>", extra_special_tokens=named
    )


def decoder(tokenizer, **more):
    return (
        DECODER | {"vocab_size": len(tokenizer), "bos_token_id": 256, "eos_token_id": 257, "pad_token_id": 258} | more
    )


def save(config, processor, folder):
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def smolvlm(folder, name="Idefics3"):
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = byte_tokenizer(
        ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *grid], image_token="<image>"
    )
    images = getattr(transformers, f"{name}ImageProcessor")(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    videos = {"video_processor": transformers.SmolVLMVideoProcessor()} if name == "SmolVLM" else {}
    chat = template("{{ turn['role'] | capitalize }}:", "<image>", "</s>", "Assistant:")
    processor = getattr(transformers, f"{name}Processor")(
        images, tokenizer, image_seq_len=4, chat_template=chat, **videos
    )
    config = getattr(transformers, f"{name}Config")(
        vision_config=ENCODER | {"num_hidden_layers": 2},
        text_config=decoder(tokenizer, model_type="llama"),
        scale_factor=2,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=258,
    )
    return save(config, processor, folder)


def smolvlm2(folder):
    return smolvlm(folder, "SmolVLM")


def qwen2(folder, name="Qwen2VL", **vision):
    tokenizer = byte_tokenizer([], **QWEN_TOKENS)
    images = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 28**2, "longest_edge": 112**2})
    picture = "<|vision_start|><|image_pad|><|vision_end|>"
    chat = "system Be of help." + template("<s>{{ turn['role'] }} ", picture, "</s>", "<s>assistant ")
    processor = getattr(transformers, f"{name}Processor")(
        images, tokenizer, transformers.Qwen2VLVideoProcessor(), chat_template=chat
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = getattr(transformers, f"{name}Config")(
        vision_config={"depth": 2, "num_heads": 2, "hidden_size": 32} | (vision or {"embed_dim": 32, "mlp_ratio": 2}),
        text_config=decoder(tokenizer, rope_parameters=rope),
        tie_word_embeddings=False,
        **{f"{key}_id": tokenizer.convert_tokens_to_ids(token) for key, token in QWEN_TOKENS.items()},
    )
    return save(config, processor, folder)


def qwen25(folder):
    return qwen2(
        folder, "Qwen2_5_VL", intermediate_size=48, out_hidden_size=32, window_size=56, fullatt_block_indexes=[1]
    )


def llava(folder):
    tokenizer = byte_tokenizer([], starts=True, image_token="<image>")
    side = ENCODER["image_size"]
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("{{ turn['role'].upper() }}: ", "<image>\\n", " ", "ASSISTANT:"),
    )
    config = transformers.LlavaConfig(
        vision_config=ENCODER | {"model_type": "clip_vision_model", "num_hidden_layers": 3},
        text_config=decoder(tokenizer, model_type="llama"),
        image_token_index=tokenizer.image_token_id,
    )
    return save(config, processor, folder)
