"""A sentence-transformers model that stops at its pooled vector."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from headtohead.errors import InputError

_COUNTED_AT_ONCE = 1024


class SentenceEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, texts: Sequence[str]) -> Tensor:
        pooled = self.model.encode(list(texts), convert_to_tensor=True, show_progress_bar=False)
        return pooled.clone()  # a tensor from inference mode cannot be changed in place

    @property
    def longest(self) -> int:
        """In tokens."""
        return self.model.max_seq_length

    def truncated(self, texts: Sequence[str]) -> int:
        """How many of `texts` are longer than the model reads."""
        if not callable(tokenizer := self.model.tokenizer):  # static embeddings read everything
            return 0
        prompt, count = self.model.prompts.get(self.model.default_prompt_name) or "", 0
        for start in range(0, len(texts), _COUNTED_AT_ONCE):
            some = [prompt + text for text in texts[start : start + _COUNTED_AT_ONCE]]
            tokens = tokenizer(some, truncation=True, max_length=self.longest + 1)["input_ids"]
            count += sum(len(each) > self.longest for each in tokens)
        return count

    def digest(self) -> str:
        """Of all that decides the features. Tensors' names are left out: versions change them."""
        model = self.model
        pooling = [str(getattr(module, "pooling_mode", "")) for module in model]
        prompt = model.prompts.get(model.default_prompt_name)
        vocabulary = sorted(model.tokenizer.get_vocab().items())
        state = hashlib.sha256(repr((pooling, prompt, self.longest, vocabulary)).encode())
        for tensor in model.parameters():
            state.update(tensor.detach().contiguous().numpy().data)
        return state.hexdigest()[:16]

    def save(self, folder: Path) -> None:
        with _quiet():
            self.model.save(str(folder), create_model_card=False)


def load_sentence_encoder(source: str | Path) -> SentenceEncoder:
    """From a name on the hub, or a folder. It runs no code of the model's, and opens no pickle."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError('Text needs the text extra: pip install ".[text]".') from error
    if local := isinstance(source, Path):
        _refuse_pickles(Path(source))
    try:
        with _quiet():
            model = SentenceTransformer(
                str(source),
                device="cpu",
                local_files_only=local,
                model_kwargs={"use_safetensors": True},
            )
    except Exception as error:  # the hub's client and each kind of model have errors of their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Could not load the text model {source} ({reason}). Check the name and the "
            "connection, or fetch it on another machine and give its folder as encoder.name."
        ) from error
    # The feature's norm is what a study is about.
    while type(model[-1]).__name__ == "Normalize":
        del model[len(model) - 1]
    return SentenceEncoder(model.float()).eval().requires_grad_(False)


def _refuse_pickles(folder: Path) -> None:
    for pickle in folder.rglob("pytorch_model.bin"):
        if not any(pickle.parent.glob("*.safetensors")):
            raise InputError(
                f"{pickle} is a pickle, and is never opened. If you trust it, save the model "
                "again as safetensors: SentenceTransformer(FOLDER).save(NEW_FOLDER)"
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the library's progress bars for reading and writing a file."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
