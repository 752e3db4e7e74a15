"""Turning an input into the model's tokens."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from attriflow.data.text.chats import before_answer, is_chat, is_message, last_answer
from attriflow.data.text.inputs import fields_of, placeholders, read_input
from attriflow.data.text.parts import PAIR, TEXT, Input, Parts
from attriflow.data.text.words import count_words, word_spans
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.inputs.encoded import Encoded, FieldTokens
from attriflow.models.inputs.joining import Continuations, continuations
from attriflow.models.inputs.labels import label_tokens
from attriflow.models.inputs.special_tokens import Token, Tokenizing, tokens_of
from attriflow.models.inputs.templates import Framing, Template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PROBE = "Some words."
_NO_PROMPT = "{text}"


def warn_of_cuts(words_cut: Sequence[int], max_tokens: int, noun: str = "input") -> None:
    """Given the words that each input loses, say how many inputs are cut. A study keeps this, so it quotes no text."""
    if count := sum(words > 0 for words in words_cut):
        subject = f"1 {noun} does" if count == 1 else f"{count:,} {noun}s do"
        message = (
            f"{subject} not fit the model's {max_tokens:,} tokens, so the end is cut off: the model does not read "
            f"{sum(words_cut):,} of the words. Shorten such inputs, or use a model that reads more."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=3)


class Prompter:
    """The one place where inputs become ids, so that training and explaining see the same ones."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        prompt: str | None,
        chat_template: bool,
        max_tokens: int,
        system: str | None = None,
        has_head: bool = False,
        as_first_trained: bool = False,
    ) -> None:
        """`as_first_trained` reads labels straight after the prompt's own tokens, as older adapters learnt them."""
        self.prompt = _NO_PROMPT if prompt is None else prompt
        named = placeholders(self.prompt) if isinstance(self.prompt, str) else []
        self.names = (TEXT,) if TEXT in named else tuple(named)
        """The fields that any input for this prompt has."""
        if not named or any(named.count(name) > 1 for name in self.names):
            raise AttriflowError(f"The prompt {prompt!r} must hold {{text}}, or each named field, exactly once.")
        self.tokenizer, self.max_tokens, self.has_head = tokenizer, max_tokens, has_head
        self.uses_chat = chat_template and bool(tokenizer.chat_template)
        self.framing = Framing(tokenizer, self.prompt, system, self.uses_chat, is_answered=not has_head)
        self._as_first_trained = as_first_trained
        self._templates: dict[Parts, Template] = {}
        self.tokenizing = Tokenizing(tokenizer)
        self._lead_in: list[int] = []
        self._replaced: tuple[int, ...] = ()
        self.template(self.filled(PROBE))

    def filled(self, text: str) -> Parts:
        """An input with this text in each field."""
        return Parts("fields", self.names, (text,) * len(self.names))

    def warn_of_special_tokens(self, inputs: Sequence[Input]) -> None:
        texts = [source if isinstance(source, str) else source.joined for source in inputs]
        written = (token for token in self.tokenizing.special.values() if any(token in text for text in texts))
        if special := next(written, None):
            warnings.warn(
                f"A text holds '{special}', which is read as plain text and not as the model's special token. "
                "Give two texts as a pair, and a chat as a list of messages.",
                AttriflowWarning,
                stacklevel=4,
            )

    def warn_of_unknown_tokens(self, text: str, tokens: Iterable[tuple[int, tuple[int, int]]]) -> None:
        """For a response, given each of its tokens' id and characters."""
        stand_in = self.tokenizer.unk_token
        unknown = [text[slice(*span)] for token, span in tokens if token == self.tokenizer.unk_token_id]
        if unknown and unknown[0] != stand_in:
            message = f"The tokenizer does not know {unknown[0]!r}, so {stand_in} is explained in its place."
            warnings.warn(message, AttriflowWarning, stacklevel=3)

    def fit(self, given: object, place: str) -> Input:
        """Check a user's input, and bring its fields into the order in which the model reads them."""
        if isinstance(given, Parts) and given.kind == "fields":
            given = given.as_given()
        if isinstance(given, Mapping) and self.prompt != _NO_PROMPT and not (is_message(given) or is_chat(given)):
            return self._fields_in_prompt(given, place)
        found = read_input(given, place)
        if isinstance(found, str):
            if len(self.names) > 1:
                raise AttriflowError(
                    f"{place}: the prompt has the fields {', '.join(self.names)}. Give a mapping of them."
                )
            return found
        if found.kind == "chat":
            return self._checked_chat(found, place)
        if self.prompt != _NO_PROMPT:
            if len(named := placeholders(self.prompt)) != 2:
                raise AttriflowError(f"{place}: a pair needs a prompt with two fields, not {len(named)}.")
            return replace(found, kind="fields", names=tuple(named))
        if len(found.names) == 1:
            return found
        if not self.has_head or len(found.names) > 2 or {"id", "label"} & set(found.names):
            fields = " ".join(f"{{{name}}}" for name in found.names)
            raise AttriflowError(
                f"{place}: nothing says how to join the fields {fields}. Load the model with a prompt that names those "
                "it is to read. Without one, a model with a head reads one text or a pair."
            )
        if found.names == PAIR[::-1]:
            return Parts("pair", PAIR, found.texts[::-1], items=found.items[::-1])
        return replace(found, kind="pair")

    def _fields_in_prompt(self, given: Mapping[str, object], place: str) -> Parts:
        """Keys that the prompt does not name, such as a row's label, are passed over."""
        needed = self.names if given.keys() == {TEXT} else placeholders(self.prompt)
        names = {*needed, *(key for key in given if f"{{{key}}}" in self.prompt)}
        for name in names:
            if self.prompt.count(f"{{{name}}}") > 1:
                raise AttriflowError(f"The prompt must hold {{{name}}} exactly once.")
        return fields_of(given, sorted(names, key=lambda name: self.prompt.index(f"{{{name}}}")), place)

    def _checked_chat(self, chat: Parts, place: str) -> Parts:
        if not self.tokenizer.chat_template:
            raise AttriflowError(f"{place}: this model has no chat template. Give texts, and load it with a prompt.")
        if self.prompt != _NO_PROMPT:
            raise AttriflowError(
                f"{place}: messages take the place of a prompt. Load the model with the prompt '{{text}}'."
            )
        if not self.has_head and not self.uses_chat:
            raise AttriflowError(f"{place}: messages need the chat template. Leave 'chat_template' on.")
        if self.framing.system and "system" in chat.roles:
            raise AttriflowError(f"{place}: the chat has a system message, and so has the model. Remove one.")
        read = before_answer(chat, place) if last_answer(chat) and not self.has_head else chat
        if self.template(read).fill(read.texts)[0] != self.framing.render(read):
            raise AttriflowError(
                f"{place}: the chat template rewrites a message, so its words cannot be traced. Simplify it."
            )
        return chat

    def template(self, parts: Parts) -> Template:
        shape = parts.with_texts(())
        if shape not in self._templates:
            self._templates[shape] = self.framing.template(self._in_prompt(parts))
        return self._templates[shape]

    def _in_prompt(self, parts: Parts) -> Parts:
        """Without a prompt, a single field may have any name."""
        return replace(parts, names=(TEXT,)) if self.prompt == _NO_PROMPT and parts.kind == "fields" else parts

    @property
    def prefix(self) -> list[int]:
        """Ids that open every prompt. They stop short of the token before the text, whose state DMDIntel reads."""
        template, probe = self.template(self.filled(PROBE)), self.encode(self.filled(PROBE))
        opening = template.pieces[0].rstrip()  # A closing space may or may not join the text's first token.
        start = min(probe.start, len(self.tokenizing.tokens(opening, self._adds_special(template))))
        return probe.ids[: max(start - 1, 0)]

    def parts_of(self, source: Input) -> Parts:
        if isinstance(source, str) and len(self.names) > 1:
            raise AttriflowError(f"This prompt has the fields {', '.join(self.names)}, which one text cannot fill.")
        return self.filled(source) if isinstance(source, str) else source

    def encode(self, source: Input, reserved: int = 0, within_words: bool = False) -> Encoded:
        """An input too long for the context loses the end of its longest field; the template stays whole."""
        whole = self.parts_of(source)
        encoded = self.encode_whole(whole)
        while (excess := len(encoded.ids) + reserved - self.max_tokens) > 0:
            sizes = [len(own.offsets) for own in encoded.fields]
            longest, (second, most) = sizes.index(max(sizes)), sorted([0, *sizes])[-2:]
            # Fields of a similar length share the loss.
            tokens = min(excess, max(most - second, excess // len(sizes), 1))
            if tokens >= most:
                raise AttriflowError(f"The prompt leaves no room in the model's {self.max_tokens} tokens. Shorten it.")
            texts = list(encoded.parts.texts)
            limit = min(encoded.fields[longest].offsets[-tokens][0], len(texts[longest]) - 1)
            units = encoded.fields[longest].offsets if within_words else word_spans(texts[longest])
            cut = max((end for _, end in units if end <= limit), default=limit)
            texts[longest] = texts[longest][:cut]
            lost = sum(count_words(text[len(kept) :]) for text, kept in zip(whole.texts, texts, strict=True))
            encoded = replace(self.encode_whole(whole.cut_to(texts)), words_cut=lost)
        return encoded

    def encode_whole(self, parts: Parts) -> Encoded:
        tokens, fields = self._pair_tokens(parts) if parts.kind == "pair" else self._template_tokens(parts)
        ids, segments = [token for token, _, _ in tokens], [segment for _, _, segment in tokens]
        encoded = Encoded(parts, ids, fields, segments if self.has_head and any(segments) else None)
        encoded = encoded.without_last(self._replaced)
        return replace(encoded, ids=encoded.ids + self._lead_in or [self.filler_id])

    def _template_tokens(self, parts: Parts) -> tuple[list[Token], list[FieldTokens]]:
        """The input is tokenized whole, as the model was trained. A token that touches a field belongs to it."""
        template = self.template(parts)
        rendered, slots = template.fill(parts.texts)
        written = [(slot.begin, slot.end) for slot in slots]
        tokens, fields, done = self.tokenizing.tokens(rendered, self._adds_special(template), written), [], 0
        for slot in slots:
            begin, end = slot.begin, slot.end
            spans = enumerate((token.span for token in tokens[done:]), done)
            inside = [i for i, (a, b) in spans if end > begin and b > begin and (a < end or a == b == end)]
            start = inside[0] if inside else max(done, sum(token.span[1] <= begin for token in tokens))
            stop = inside[-1] + 1 if inside else start
            fields.append(FieldTokens(start, [slot.in_field(token.span) for token in tokens[start:stop]]))
            done = stop if inside else done
        return tokens, fields

    def _pair_tokens(self, parts: Parts) -> tuple[list[Token], list[FieldTokens]]:
        # In a batch of one, since a lone call takes an empty second text for no pair at all.
        found = self.tokenizer(
            parts.texts[:1], parts.texts[1:], return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        given = tokens_of({name: rows[0] for name, rows in found.items()})
        tokens: list[Token] = []
        fields = [FieldTokens(0, []), FieldTokens(0, [])]
        for owner, run in groupby(zip(found.sequence_ids(0), given, strict=True), key=lambda pair: pair[0]):
            own = [token for _, token in run]
            if owner is not None:
                own = self.tokenizing.spelled_out(own, parts.texts[owner])
                fields[owner] = FieldTokens(len(tokens), [token.span for token in own])
            tokens += own
        return tokens, fields

    def _adds_special(self, template: Template) -> bool:
        writes_bos = bool(self.tokenizer.bos_token) and template.pieces[0].startswith(self.tokenizer.bos_token)
        return not (template.is_chat or writes_bos)

    def spaced(self, parts: Parts, answer: str) -> str:
        """The answer as it would follow this input: after a space, unless the prompt ends in one or opens a turn."""
        template = self.template(parts)
        stem = template.fill(parts.texts)[0]
        return answer if stem[-1].isspace() or (template.is_chat and stem.endswith(">")) else f" {answer.lstrip()}"

    def continuations(
        self, parts: Parts, texts: Sequence[str], joins: bool = True, as_plain_text: bool = False
    ) -> Continuations:
        """The tokens of texts that follow this input. Without `joins`, all the input's own tokens stay."""
        stem, slots = self.template(parts).fill(parts.texts)
        keeps = len(stem[: slots[-1].end].rstrip()) if joins else len(stem) + 1
        return continuations(
            self.tokenizing.plain_pieces if as_plain_text else self.tokenizing.pieces, stem, texts, keeps
        )

    @property
    def filler_id(self) -> int:
        candidates = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, self.tokenizer.unk_token_id, 0)
        return next(token for token in candidates if token is not None)

    def skip_reasoning(self) -> None:
        """Close a reasoning block that the chat template opens, so that the model's answer comes next."""
        self.framing, self._templates = replace(self.framing, skips_reasoning=True), {}

    def bind_labels(self, labels: Sequence[str]) -> list[int]:
        """The token that tells each label apart. Tokens that open all of them become part of the prompt."""
        if not self._as_first_trained:
            self.skip_reasoning()
            self.framing.warn_of_open_reasoning()
        probe = self.filled(PROBE)
        spaced = [self.spaced(probe, label) for label in labels]
        found = self.continuations(probe, spaced)
        if self._as_first_trained and found.replaced:
            each = [self.continuations(probe, [label]) for label in spaced]
            own = [
                self.tokenizing.pieces(text) if one.replaced else one.texts[0]
                for text, one in zip(spaced, each, strict=True)
            ]
            found = Continuations((), own)
        self._lead_in, ids = label_tokens(self.tokenizer, labels, [[token for token, _ in one] for one in found.texts])
        self._replaced = found.replaced
        return ids
