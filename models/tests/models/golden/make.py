"""Writes the logits that transformers gives for a small checkpoint of each Qwen family with experts, delta nets or images.

    pip install torch torchvision pillow transformers==5.27.1
    python models/tests/models/golden/make.py

Each weight follows from its tensor's name, so the files beside this one hold only the configuration, the tensors' shapes
and the logits. `golden.rs` writes the same checkpoints from them.
"""

import importlib
import json
import math
import tempfile
from pathlib import Path
from typing import Any

# Plain imports would have mypy check all of these.
safetensors = importlib.import_module("safetensors.torch")
torch = importlib.import_module("torch")
transformers = importlib.import_module("transformers")

# Longer than a block of the KV cache, and than the chunk in which transformers runs a delta net.
# No token has two experts so nearly tied that rounding could choose the other.
PROMPT = [(37 * index * index + 11 * index + 6) % 256 for index in range(70)]
LENGTHS = [3, len(PROMPT)]

COMMON = {
    "vocab_size": 288,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# With three value heads to a key head, their order shows.
HYBRID = {
    "num_hidden_layers": 4,
    "head_dim": 128,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
    },
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3moe": (
        "qwen3_moe",
        {**EXPERTS, "num_hidden_layers": 2, "head_dim": 32, "norm_topk_prob": True, "rope_theta": 500.0},
    ),
    "qwen35": ("qwen3_5_text", {**HYBRID, "intermediate_size": 96, "tie_word_embeddings": True}),
    "qwen35moe": ("qwen3_5_moe_text", {**HYBRID, **EXPERTS, "shared_expert_intermediate_size": 64}),
}
# Its heads and its feed-forward rows are no multiples of 32, as in the large towers.
TOWER = {
    "depth": 3,
    "hidden_size": 96,
    "num_heads": 4,
    "intermediate_size": 80,
    "out_hidden_size": 64,
    "num_position_embeddings": 25,
}
SECTIONS = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
SEEING = {"num_hidden_layers": 3, "head_dim": 32, "intermediate_size": 96, "rope_parameters": SECTIONS}
# The type, the decoder, and the tower's blocks whose results are added after the decoder's first layers.
SEEING_FAMILIES: dict[str, tuple[str, dict[str, Any], list[int]]] = {
    "qwen3vl": ("qwen3_vl", SEEING, [0, 1]),
    "qwen3vlmoe": ("qwen3_vl_moe", {**SEEING, **EXPERTS, "moe_intermediate_size": 96}, [0, 1]),
    "qwen35_images": ("qwen3_5", {**HYBRID, "intermediate_size": 96}, []),
    "qwen35moe_images": ("qwen3_5_moe", FAMILIES["qwen35moe"][1], []),
}
START, PAD, END = 270, 271, 272
# Their widths and heights. The second has to be scaled.
IMAGES = [(160, 96), (70, 120)]
PREPARING = {
    "patch_size": 16,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "size": {"shortest_edge": 4096, "longest_edge": 1 << 24},
}


def weights(name: str, shape: list[int], centre: float) -> Any:
    """Multiples of 1/512 within 1/4 of `centre`, which F16 holds exactly."""
    state, values = 0, []
    for byte in name.encode():
        state = (state * 31 + byte) % 2**32
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append(centre + ((state >> 24) - 128) / 512)
    return torch.tensor(values).reshape(shape)


def centre(name: str, fresh: Any) -> int:
    """A norm lies around its neutral value, which is 1 or 0. A delta net forgets slowly, so that its state counts."""
    if name.endswith("A_log"):
        return -3
    return int(fresh.mean()) if "norm" in name else 0


def picture(width: int, height: int) -> Any:
    """Slopes that differ in each colour."""
    colours, rows, columns = torch.meshgrid(*map(torch.arange, [3, height, width]), indexing="ij")
    return ((columns * (3 + colours) + rows * (7 - 2 * colours)) % 510 - 255).abs().to(torch.uint8)


def golden(kind: Any, config: Any, prompt: list[int], lengths: list[int], images: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        kind.from_config(config).save_pretrained(folder)
        file = Path(folder, "model.safetensors")
        tensors = {name: (list(it.shape), centre(name, it)) for name, it in safetensors.load_file(file).items()}
        safetensors.save_file({name: weights(name, *it) for name, it in tensors.items()}, file, {"format": "pt"})
        with torch.no_grad():
            logits = kind.from_pretrained(folder, dtype=torch.float32)(torch.tensor([prompt]), **images).logits[0]
        return {
            "config": json.loads(Path(folder, "config.json").read_text()),
            "tensors": tensors,
            "prompt": prompt,
            "logits": {length: [round(logit, 4) for logit in logits[length - 1].tolist()] for length in lengths},
        }


def seeing(model_type: str, sizes: dict[str, Any], taps: list[int]) -> dict[str, Any]:
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config={**COMMON, **sizes},
        vision_config={**TOWER, "deepstack_visual_indexes": taps},
        vision_start_token_id=START,
        image_token_id=PAD,
        vision_end_token_id=END,
    )
    images = transformers.Qwen2VLImageProcessor(**PREPARING)([picture(*size) for size in IMAGES], return_tensors="pt")
    prompt, lengths = PROMPT[:5], []
    for grid in images["image_grid_thw"]:
        prompt += [START, *[PAD] * (int(grid.prod()) // 4), END, *PROMPT[5:20]]
        lengths.append(len(prompt))
    images["mm_token_type_ids"] = (torch.tensor([prompt]) == PAD).int()
    recorded = golden(transformers.AutoModelForImageTextToText, config, prompt, lengths, images)
    return {**recorded, "images": IMAGES, "preparing": PREPARING}


def write(family: str, recorded: dict[str, Any]) -> None:
    Path(__file__).with_name(f"{family}.json").write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


def main() -> None:
    for family, (model_type, sizes) in FAMILIES.items():
        config = transformers.AutoConfig.for_model(model_type, **COMMON, **sizes)
        write(family, golden(transformers.AutoModelForCausalLM, config, PROMPT, LENGTHS, {}))
    for family, design in SEEING_FAMILIES.items():
        write(family, seeing(*design))


if __name__ == "__main__":
    main()
