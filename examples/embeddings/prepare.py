"""Exports a sentence encoder, and tokenizes text for embed.c."""

import argparse

import torch
import torch.nn.functional as F
import transformers as hf

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_SENTENCES, MAX_TOKENS = 64, 256


class Embedder(torch.nn.Module):
    """The mean of a sentence's token vectors, scaled to unit length."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = hf.AutoModel.from_pretrained(MODEL)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        vectors = self.encoder(tokens, mask).last_hidden_state
        return F.normalize((vectors * mask[..., None]).sum(1), dim=-1)


def export(path: str) -> None:
    sizes = {
        0: torch.export.Dim("sentences", min=1, max=MAX_SENTENCES),
        1: torch.export.Dim("length", min=2, max=MAX_TOKENS),
    }
    example = torch.zeros(3, 7, dtype=torch.int64), torch.ones(3, 7, dtype=torch.int64)
    with torch.no_grad():
        program = torch.export.export(Embedder().eval(), example, dynamic_shapes=(sizes, sizes))
    torch.export.save(program, path)


def tokenize(sentences: list[str]) -> None:
    """Prints a line for each sentence: its token ids, a tab, and its text."""
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    for sentence in sentences:
        ids = tokenizer(sentence, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        print(" ".join(map(str, ids)), " ".join(sentence.split()), sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("export", help="write the model as an archive").add_argument("archive")
    commands.add_parser("tokenize", help="print token ids").add_argument("sentences", nargs="+")
    options = parser.parse_args()
    if options.command == "export":
        export(options.archive)
    else:
        tokenize(options.sentences)


if __name__ == "__main__":
    main()
