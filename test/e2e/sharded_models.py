"""Small models and plans that the tests of sharding share."""

import json
from pathlib import Path

import torch
import transformers as hf
from torch.export import Dim
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

LLAMA_PLAN = dict(hf.LlamaConfig.base_model_tp_plan)
BERT_PLAN = {
    "attention.self.query": "colwise",
    "attention.self.key": "colwise",
    "attention.self.value": "colwise",
    "attention.output.dense": "rowwise",
    "intermediate.dense": "colwise",
    "layer.*.output.dense": "rowwise",
    "word_embeddings": "embedding_rowwise",
}


def write_plan(folder: Path, plan: object) -> str:
    path = folder / f"plan{len(list(folder.glob('plan*')))}.json"
    path.write_text(json.dumps(plan))
    return str(path)


def llama(heads: int = 4, kv_heads: int = 2, **changes: object) -> hf.LlamaForCausalLM:
    sizes = {
        "vocab_size": 101,
        "hidden_size": 16 * heads,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "initializer_range": 0.2,
    }
    return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes | changes)).eval()


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


class Loss(Logits):
    def forward(self, tokens):
        return self.model(tokens, labels=tokens, use_cache=False).loss


class Cached(torch.nn.Module):
    """Gives the logits of tokens that it writes to the cache from `position` on."""

    def __init__(self, model: hf.PreTrainedModel, length: int = 32) -> None:
        super().__init__()
        model.generation_config = hf.GenerationConfig(use_cache=True, cache_implementation="static")
        self.step = TorchExportableModuleWithStaticCache(model, 1, length)

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.step(input_ids=tokens, cache_position=position)


def export_entries(module: Cached, folder: Path) -> list[str]:
    """The arguments that compile `prefill` and `decode`."""
    length = ({1: Dim("length", min=2, max=31)}, None)
    for name, count, sizes in ("prefill", 5, length), ("decode", 1, None):
        example = torch.zeros(1, count, dtype=torch.int64), torch.tensor([0])
        with torch.no_grad():
            program = torch.export.export(module, example, dynamic_shapes=sizes)
        torch.export.save(program, folder / f"{name}.pt2")
    return [f"{name}={folder / name}.pt2" for name in ("prefill", "decode")]


class Bert(torch.nn.Module):
    """Six heads, which four ranks cannot share evenly."""

    def __init__(self) -> None:
        super().__init__()
        config = hf.BertConfig(
            vocab_size=101,
            hidden_size=48,
            num_hidden_layers=2,
            num_attention_heads=6,
            intermediate_size=70,
            initializer_range=0.2,
        )
        self.bert = hf.BertModel(config).eval()
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=0.1)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.bert(ids, mask, return_dict=False)


class Mlp(torch.nn.Module):
    """No size is even. The logarithm makes NaN of whatever pads a part."""

    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Linear(7, 13)
        self.down = torch.nn.Linear(13, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(self.up(x).abs().log())
