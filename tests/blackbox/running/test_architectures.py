"""Tiny random networks of many families. What we read must be what each gives one input alone."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from skanycbm import extract_layers, label_concepts
from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.head.anatomy import find_anatomy
from skanycbm._blackbox.model import as_model
from skanycbm._blackbox.network.huggingface import resized_side

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BLOCKS |= {"initializer_range": 0.4}
WIDE = BLOCKS | {"intermediate_size": 16}
IDS = {"vocab_size": 16, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
CAUSAL = WIDE | {"num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = {"d_model": 16, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "init_std": 0.4}
SEQ2SEQ |= {"encoder_layers": 2, "decoder_layers": 3}
PATCHES = WIDE | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}

OF_TEXTS = [
    ("Albert", WIDE | {"embedding_size": 8}),
    ("Bart", SEQ2SEQ),
    ("Bert", WIDE),
    ("Bloom", BLOCKS),
    ("ConvBert", WIDE | {"embedding_size": 16}),
    ("DebertaV2", WIDE | {"pooler_hidden_size": 16}),
    ("DistilBert", BLOCKS | {"hidden_dim": 16}),
    ("Electra", WIDE | {"embedding_size": 8}),
    ("FNet", WIDE),
    ("GPT2", BLOCKS),
    ("GPT2", BLOCKS | {"pad_token_id": None}),
    ("GPT2", BLOCKS | {"pad_token_id": 3}),
    ("Llama", CAUSAL | {"pad_token_id": 15}),
    ("Longformer", WIDE | {"attention_window": 8}),
    ("ModernBert", WIDE | {"cls_token_id": 2, "sep_token_id": 3}),
    ("MPNet", WIDE),
    ("Qwen3", CAUSAL),
    ("Roberta", WIDE),
    ("T5", {"d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 2, "decoder_start_token_id": 0}),
    ("XLNet", {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 8, "initializer_range": 0.4}),
]
OF_PICTURES = [
    ("Beit", PATCHES),
    ("ConvNext", STAGES | {"num_stages": 2, "initializer_range": 0.4}),
    ("DeiT", PATCHES),
    ("Dinov2", PATCHES),
    ("RegNet", STAGES | {"embedding_size": 8, "groups_width": 4}),
    ("ResNet", STAGES | {"embedding_size": 8}),
    ("ResNet", STAGES | {"embedding_size": 8, "num_channels": 1}),
    (
        "Swin",
        {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2},
    ),
    ("ViT", PATCHES),
    ("ViT", PATCHES | {"num_channels": 1}),
]
TEXTS = ["the soup was very cold", "bad", "good [SEP] staff", "the staff was unkind", "loud soup"]


@pytest.fixture
def build(transformers):
    def network(family, kind="Sequence", **settings):
        torch.manual_seed(0)
        ids = IDS if kind == "Sequence" else {}
        config = getattr(transformers, f"{family}Config")(**ids | settings)
        return getattr(transformers, f"{family}For{kind}Classification")(config).eval()

    return network


@torch.no_grad()
def logits_alone(net, read, inputs):
    return torch.cat([net(**read(entry, return_tensors="pt")).logits for entry in inputs])


def assert_read_rightly(net, inputs, **reader):
    """Returns the token rows of the layer that an explanation would take."""
    logits, extractor = logits_alone(net, *reader.values(), inputs), Extractor(net, **reader)
    run = as_model(net, **reader).run(inputs)
    np.testing.assert_allclose(run.outputs, logits.softmax(1), atol=1e-4)
    anatomy = find_anatomy(extractor, inputs[:1] * 2, None)
    wanted = [anatomy.head.input, Wanted(anatomy.layer, "tokens")]
    extractor = Extractor(net, channel_axis=anatomy.channel_axis, **reader)
    stack, tokens = extractor.run(inputs, wanted)
    ours = stack[stack.names[0]] @ anatomy.head.weight.T + anatomy.head.bias
    np.testing.assert_allclose(ours, logits, atol=1e-4 * logits.abs().max().item())
    return tokens


@pytest.mark.parametrize(("family", "settings"), OF_TEXTS, ids=[name for name, _ in OF_TEXTS])
def test_a_model_of_texts(build, tokenizer, family, settings):
    tokens = assert_read_rightly(build(family, **settings), TEXTS, tokenizer=tokenizer)
    (layer,) = tokens.names
    first, second = tokens[layer][(tokens.tokens["text"] == "was").to_numpy()]
    assert not np.allclose(first, second, atol=1e-4), f"{layer} has seen no other word"
    assert "decoder" not in layer


@pytest.mark.parametrize(("family", "settings"), OF_PICTURES, ids=[name for name, _ in OF_PICTURES])
def test_a_model_of_pictures(transformers, build, family, settings):
    n_channels = settings.get("num_channels", 3)
    shape, middle = (4, 40, 64, n_channels), [0.5] * n_channels
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    pictures = [Image.fromarray(picture.squeeze()) for picture in pixels]
    size = {"height": 32, "width": 32}
    processor = transformers.ViTImageProcessorPil(size=size, image_mean=middle, image_std=middle)
    tokens = assert_read_rightly(build(family, "Image", **settings), pictures, processor=processor)
    np.testing.assert_allclose(
        tokens.tokens[["right", "bottom"]].max().astype(float), [64, 40], atol=1
    )


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("family", "settings", "is_quantised"),
    [
        ("XLNet", dict(OF_TEXTS)["XLNet"], False),
        ("GPT2", BLOCKS | {"pad_token_id": None}, False),
        ("Bert", WIDE, True),
    ],
)
def test_a_labeler_judges_each_pair_as_it_would_alone(
    build, tokenizer, family, settings, is_quantised
):
    net = build(family, **settings)
    if is_quantised:
        net = torch.ao.quantization.quantize_dynamic(net, {nn.Linear})
    net.config.label2id = {"not_entailment": 0, "entailment": 1}
    texts = ["真的太好吃了.jpg", *TEXTS]
    wanted = logits_alone(net, tokenizer, [[(text, "cold")] for text in texts]).softmax(1)[:, 1]
    table = label_concepts(texts, ["cold"], model=(net, tokenizer))
    np.testing.assert_allclose(table["cold"], wanted, atol=1e-4)


def test_names_keep_their_outputs_with_keys_that_are_text(build, tokenizer):
    net, names = build("Bert", **WIDE, num_labels=12), list("abcdefghijkl")
    vars(net.config)["id2label"] = {str(place): name for place, name in enumerate(names)}
    assert as_model((net, tokenizer)).run(TEXTS).names == names


def test_a_users_head_takes_what_it_names_and_not_its_bodys_classes(transformers, build):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = build("Bert", **WIDE).bert, nn.Linear(16, 2)

        def forward(self, ids):
            return self.head(self.body(ids).pooler_output)

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "soup", "was", "bad"]
    net = Classifier().eval()
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    run = as_model(net, tokenizer=tokenizer).run(TEXTS)
    alone = torch.cat([net(tokenizer.encode(text, return_tensors="pt")) for text in TEXTS])
    np.testing.assert_allclose(run.outputs, alone.detach().softmax(1), atol=1e-5)
    assert run.names == [0, 1]


def test_a_processor_need_take_no_options(transformers, build):
    class Plain(transformers.BaseImageProcessor):
        """With the signature of the one for a timm checkpoint."""

        def preprocess(self, images, return_tensors="pt"):
            pixels = torch.tensor(np.array(images) / 255).float().permute(2, 0, 1)
            return transformers.BatchFeature({"pixel_values": pixels[None]})

    pictures = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue")]
    assert_read_rightly(build("ViT", "Image", **PATCHES), pictures, processor=Plain())


def test_a_timm_checkpoint_says_what_it_needs(transformers, timm_folder):
    if transformers.utils.is_timm_available():
        pytest.skip("needs an environment without timm")
    save_file({}, timm_folder / "model.safetensors")
    with pytest.raises(ImportError, match=r"Run: pip install timm$"):
        as_model(timm_folder)


def test_a_timm_checkpoint_loads(timm_folder):
    net = pytest.importorskip("timm").create_model("test_resnet", num_classes=2)
    save_file(net.state_dict(), timm_folder / "model.safetensors")
    model = as_model(timm_folder)
    pictures = [Image.new("RGB", (40, 40), colour) for colour in ("red", "blue")]
    assert_read_rightly(model.module, pictures, processor=model.processor)
    assert model.run(pictures).names == ["cat", "dog"]
    assert resized_side(model.processor) == 32


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta"])
def test_an_adapters_folder_gives_the_adapted_model(
    transformers, build, tokenizer, tmp_path, family
):
    peft = pytest.importorskip("peft")
    build(family, **dict(OF_TEXTS)[family]).base_model.save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    net = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "base", num_labels=3
    )
    settings = {"target_modules": "all-linear", "init_lora_weights": False}
    net = peft.get_peft_model(net, peft.LoraConfig(task_type="SEQ_CLS", r=2, **settings)).eval()
    net.save_pretrained(tmp_path / "adapter")
    assert_read_rightly(net, TEXTS, tokenizer=tokenizer)
    outputs = as_model(tmp_path / "adapter").run(TEXTS).outputs
    np.testing.assert_allclose(outputs, logits_alone(net, tokenizer, TEXTS).softmax(1), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_slow_tokenizers_spans_are_a_fast_ones(transformers, build, tmp_path, side):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [*special, "the", "cafe", "##s", "!", "un", "##kind"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    options = {"do_lower_case": True, "truncation_side": side}
    slow = transformers.BertJapaneseTokenizer(str(tmp_path / "vocab.txt"), **options)
    fast = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}, **options)
    texts = ["The  Cafés!", ("unkind the", "the cafes"), "the cafes! " * 400 + "unkind"]
    net, options = build("Bert", **WIDE), {"pool": "tokens", "max_length": 9}
    ours, theirs = (
        extract_layers(net, texts, "bert.embeddings", tokenizer=tokenizer, **options).tokens
        for tokenizer in (slow, fast)
    )
    assert ours.equals(theirs)
    assert texts[2][slice(*ours[["start", "end"]].iloc[-2])] == ours["text"].iloc[-2].lstrip("#")
