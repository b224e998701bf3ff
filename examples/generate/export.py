"""Exports SmolLM2 for generate.cpp: prefill.pt2, decode.pt2 and tokenizer.model."""

import argparse
import json
from pathlib import Path

import torch
import transformers as hf
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache
from transformers.utils import sentencepiece_model_pb2_new as sentencepiece

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH = 512


class NextToken(torch.nn.Module):
    """Writes tokens to the key/value cache from `position` on, and picks the likeliest next one."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        model.generation_config = hf.GenerationConfig(use_cache=True, cache_implementation="static")
        self.step = TorchExportableModuleWithStaticCache(model, 1, CACHE_LENGTH)

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.step(input_ids=tokens, cache_position=position)[:, -1:].argmax(-1)


def export_model(folder: Path, dtype: torch.dtype) -> None:
    """Both archives come from one module, so ingot finds the same weights and cache in each."""
    module = NextToken(hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)).eval()
    length = torch.export.Dim("length", min=2, max=CACHE_LENGTH - 1)
    for name, count, sizes in ("prefill", 5, ({1: length}, None)), ("decode", 1, None):
        example = torch.zeros(1, count, dtype=torch.int64), torch.tensor([0])
        with torch.no_grad():
            program = torch.export.export(module, example, dynamic_shapes=sizes)
        torch.export.save(program, folder / f"{name}.pt2")


def export_tokenizer(folder: Path) -> None:
    """Writes the vocabulary as a SentencePiece BPE model, in which earlier merges score higher."""
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    ranks = {"".join(pair): rank for rank, pair in enumerate(bpe["merges"])}
    model = sentencepiece.ModelProto()
    model.trainer_spec.model_type = sentencepiece.TrainerSpec.BPE
    model.normalizer_spec.add_dummy_prefix = False
    model.normalizer_spec.remove_extra_whitespaces = False
    model.normalizer_spec.escape_whitespaces = False
    kinds = sentencepiece.ModelProto.SentencePiece
    for piece, index in sorted(bpe["vocab"].items(), key=lambda item: item[1]):
        kind = kinds.CONTROL if index in tokenizer.added_tokens_decoder else kinds.NORMAL
        model.pieces.add(piece=piece, score=-ranks.get(piece, 0), type=kind)
    # SentencePiece insists on one, though the model has no such token.
    model.pieces.add(piece="<unk>", type=kinds.UNKNOWN)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the three files go")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    export_tokenizer(options.folder)
    export_model(options.folder, getattr(torch, options.dtype))


if __name__ == "__main__":
    main()
