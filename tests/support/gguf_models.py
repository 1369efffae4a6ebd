"""Writes language models with random weights, which llama.cpp runs."""

import dataclasses
import itertools
import string

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
# Where a block of each type keeps its float16 scales. Random bytes there would give NaN.
_SCALES = {Type.Q4_0: (0,), Type.Q5_0: (0,), Type.Q8_0: (0,), Type.Q4_K: (0, 2), Type.Q5_K: (0, 2), Type.Q6_K: (208,)}


@dataclasses.dataclass(frozen=True)
class Design:
    """A model's hyperparameters. `keys` are more of them, without the architecture's prefix."""

    architecture: str = "llama"
    layers: int = 2
    width: int = 64
    feed_forward: int = 128
    heads: int = 2
    kv_heads: int = 1
    head_size: int = 32
    context: int = 2048
    tokens: int = 512
    type: Type = Type.Q4_0
    embedding_type: Type = Type.Q8_0
    tied: bool = True
    experts: int = 0
    experts_used: int = 0
    # The layers that have a recurrent state in place of attention.
    recurrent: tuple[int, ...] = ()
    keys: dict = dataclasses.field(default_factory=dict)


def _attention(design, head_size):
    width, queries, keys = design.width, design.heads * head_size, design.kv_heads * head_size
    shapes = {"attn_output.weight": (width, queries)}
    if design.architecture in ("gpt2", "phi3"):
        return shapes | {"attn_qkv.weight": (queries + 2 * keys, width)}
    gated = 2 if design.architecture == "qwen35" else 1
    shapes |= {
        "attn_q.weight": (gated * queries, width),
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
    }
    if design.architecture in ("qwen3", "qwen3moe", "qwen35", "gemma3", "gemma4", "lfm2"):
        shapes |= {"attn_q_norm.weight": (head_size,), "attn_k_norm.weight": (head_size,)}
    return shapes


def _recurrence(design):
    width, keys = design.width, design.keys
    if design.architecture == "lfm2":
        return {
            "shortconv.conv.weight": (width, keys["shortconv.l_cache"]),
            "shortconv.in_proj.weight": (3 * width, width),
            "shortconv.out_proj.weight": (width, width),
        }
    inner, heads = keys["ssm.inner_size"], keys["ssm.time_step_rank"]
    channels = inner + 2 * keys["ssm.group_count"] * keys["ssm.state_size"]
    return {
        "attn_qkv.weight": (channels, width),
        "attn_gate.weight": (inner, width),
        "ssm_conv1d.weight": (channels, keys["ssm.conv_kernel"]),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_beta.weight": (heads, width),
        "ssm_alpha.weight": (heads, width),
        "ssm_norm.weight": (keys["ssm.state_size"],),
        "ssm_out.weight": (width, inner),
    }


def _feed_forward(design):
    width, inner, experts = design.width, design.feed_forward, design.experts
    if experts:
        return {
            "ffn_gate_inp.weight": (experts, width),
            "ffn_gate_exps.weight": (experts, inner, width),
            "ffn_down_exps.weight": (experts, width, inner),
            "ffn_up_exps.weight": (experts, inner, width),
        }
    shapes = {} if design.architecture in ("gpt2", "phi3") else {"ffn_gate.weight": (inner, width)}
    up = 2 * inner if design.architecture == "phi3" else inner
    return shapes | {"ffn_down.weight": (width, inner), "ffn_up.weight": (up, width)}


def _layer(design, index):
    norms, head_size = ["attn_norm", "post_attention_norm" if design.architecture == "qwen35" else "ffn_norm"], None
    if design.architecture.startswith("gemma"):
        norms += ["post_attention_norm", "post_ffw_norm"]
    if design.architecture == "gemma4" and design.keys["attention.sliding_window_pattern"][index]:
        head_size = design.keys["attention.key_length_swa"]
    mixer = _recurrence(design) if index in design.recurrent else _attention(design, head_size or design.head_size)
    shapes = {f"{norm}.weight": (design.width,) for norm in norms} | mixer | _feed_forward(design)
    if per_layer := design.keys.get("embedding_length_per_layer_input"):
        shapes |= {"inp_gate.weight": (per_layer, design.width), "proj.weight": (design.width, per_layer)}
        shapes["post_norm.weight"] = (design.width,)
    return {f"blk.{index}.{name}": shape for name, shape in shapes.items()}


def tensor_shapes(design):
    """Returns the shape of each tensor, in numpy's order."""
    width = design.width
    shapes = {"token_embd.weight": (design.tokens, width)}
    shapes["token_embd_norm.weight" if design.architecture == "lfm2" else "output_norm.weight"] = (width,)
    if not design.tied:
        shapes["output.weight"] = (design.tokens, width)
    if design.architecture == "gemma4":
        per_layer = design.keys["embedding_length_per_layer_input"]
        shapes["rope_freqs.weight"], shapes["per_layer_proj_norm.weight"] = (design.head_size // 2,), (per_layer,)
        shapes["per_layer_token_embd.weight"] = (design.tokens, per_layer * design.layers)
        shapes["per_layer_model_proj.weight"] = (per_layer * design.layers, width)
    for index in range(design.layers):
        shapes |= _layer(design, index)
    if design.architecture == "gpt2":
        shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items() if "embd" not in name}
        shapes["position_embd.weight"] = (design.context, width)
    return shapes


def _type_of(design, name, shape):
    if len(shape) == 1 or "conv." in name or "conv1d" in name or "gate_inp" in name or "position" in name:
        return Type.F32
    return design.embedding_type if name.endswith("token_embd.weight") or name == "output.weight" else design.type


def _values(random, name, shape, kind):
    if kind in (Type.F32, Type.F16):
        dtype = np.float32 if kind is Type.F32 else np.float16
        if len(shape) == 1 and "bias" not in name:
            return np.full(shape, -1 if name.endswith("ssm_a") else 1, dtype)
        return (random.standard_normal(shape, np.float32) * 0.02).astype(dtype)
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (np.prod(shape) // block_size, block_bytes), np.uint8)
    scale = {Type.Q4_0: 4e-3, Type.Q5_0: 2e-3, Type.Q8_0: 4e-4}.get(kind, 3e-5)
    for offset in _SCALES[kind]:
        blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def _add_vocabulary(writer, count):
    """Adds a vocabulary of bytes and made-up words."""
    words = (
        "".join(letters) for size in (1, 2, 3, 4) for letters in itertools.product(string.ascii_lowercase, repeat=size)
    )
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    types = [2, 3, 3, *[6] * 256, 1]
    tokens += (f"▁{word}" for word in itertools.islice(words, count - len(tokens)))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * count)
    writer.add_token_types(types + [1] * (count - len(types)))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def _add_hyperparameters(writer, design):
    kv_heads = design.kv_heads
    if design.architecture == "lfm2":
        kv_heads = [0 if index in design.recurrent else kv_heads for index in range(design.layers)]
    keys = {
        "block_count": design.layers,
        "context_length": design.context,
        "embedding_length": design.width,
        "feed_forward_length": design.feed_forward,
        "attention.head_count": design.heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": design.head_size,
        "attention.value_length": design.head_size,
        "attention.layer_norm_epsilon" if design.architecture == "gpt2" else "attention.layer_norm_rms_epsilon": 1e-5,
    }
    if design.experts:
        keys |= {"expert_count": design.experts, "expert_used_count": design.experts_used}
        keys["expert_feed_forward_length"] = design.feed_forward
    for key, value in (keys | design.keys).items():
        add = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, list: writer.add_array}
        add[type(value)](f"{design.architecture}.{key}", value)


def write_gguf(path, design=None, *, add_vocabulary=_add_vocabulary, tensors_per_file=0, sparse=False, **changes):
    """Writes a model and returns its path, or that of its first part. A `sparse` one has holes for weights."""
    design = dataclasses.replace(design or Design(), **changes)
    writer = gguf.GGUFWriter(path, design.architecture, split_max_tensors=tensors_per_file)
    _add_hyperparameters(writer, design)
    add_vocabulary(writer, design.tokens)
    random, total = np.random.default_rng(0), 0
    for name, shape in tensor_shapes(design).items():
        kind = _type_of(design, name, shape)
        if sparse:
            stored = gguf.quant_shape_to_byte_shape(shape, kind)
            writer.add_tensor_info(name, stored, np.dtype(np.uint8), int(np.prod(stored)), kind)
            total += int(np.prod(stored)) + 32
        else:
            writer.add_tensor(name, _values(random, name, shape, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if sparse:
        writer.write_ti_data_to_file()
        writer.fout[0].truncate(writer.fout[0].tell() + total + 32)
    else:
        writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
