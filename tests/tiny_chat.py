"""Tiny random chat models of the real architectures. Each function saves one in a folder, and returns the folder."""

import transformers

from vlmprune.models.tiny import ENCODER, byte_tokenizer, decoder, llava, save, template

__all__ = ["llava"]

QWEN_TOKENS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
QWEN_TOKENS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}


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
