"""The English Web Treebank (Silveira et al. 2014), from its CoNLL-U files."""

from pathlib import Path


def read_treebank(data, part):
    """Each sentence's words, and each word's part of speech."""
    text = (Path(data) / f"raw/ud-english-ewt/en_ewt-ud-{part}.conllu").read_text(encoding="utf-8")
    blocks = [[line.split("\t") for line in block.split("\n")] for block in text.split("\n\n")]
    sentences = [[fields for fields in block if fields[0].isdigit()] for block in blocks if block]
    words = [[fields[1] for fields in sentence] for sentence in sentences if sentence]
    return words, [fields[3] for sentence in sentences for fields in sentence]
