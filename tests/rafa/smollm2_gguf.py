"""Converts SmolLM2's published weights for llama.cpp, whose packages ship without a converter."""

import json

import gguf
from safetensors.torch import load_file


def convert_to_gguf(model_directory, output_path):
    config = json.loads((model_directory / "config.json").read_text())
    layer_count = config["num_hidden_layers"]
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(output_path, "llama")
    writer.add_block_count(layer_count)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_counts["q_proj"])
    writer.add_head_count_kv(head_counts["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = [token for token, _, _ in gguf.BpeVocab(model_directory).all_tokens()]
    added_tokens = json.loads((model_directory / "tokenizer.json").read_text())["added_tokens"]
    control_ids = {token["id"] for token in added_tokens}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    token_type = gguf.TokenType
    writer.add_token_types(
        [
            token_type.CONTROL if index in control_ids else token_type.NORMAL
            for index in range(len(tokens))
        ]
    )
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer)

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layer_count)
    for name, weight in load_file(model_directory / "model.safetensors").items():
        if head_count := head_counts.get(name.split(".")[-2]):
            # llama.cpp rotates adjacent rows; these weights pair the two halves of each head.
            weight = weight.unflatten(0, (head_count, 2, -1)).transpose(1, 2).flatten(0, 2)
        # Q8_0, because a build without F16C is slow on half precision.
        quantization_type = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        values = gguf.quantize(weight.float().numpy(), quantization_type)
        writer.add_tensor(
            name_map.get_name(name, try_suffixes=(".weight",)), values, raw_dtype=quantization_type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
