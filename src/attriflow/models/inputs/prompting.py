"""Turning a text input into the model's tokens, within its prompt and chat template."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from attriflow.data.text.chats import before_answer, is_chat, is_message, last_answer
from attriflow.data.text.inputs import placeholders, read_fields, read_input
from attriflow.data.text.parts import PAIR, TEXT, Input, Parts
from attriflow.data.text.words import count_words, word_spans
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.inputs.encoded import Encoded, FieldTokens
from attriflow.models.inputs.label_tokens import AnswerTokens, answer_ids, first_tokens
from attriflow.models.inputs.templates import Framing, Template
from attriflow.models.inputs.tokenizing import Continuations, Token, Tokenizing, continuations, read_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PROBE = "Some words."
"""A short text with which a template or a model is tried out."""
_NO_PROMPT = "{text}"


def warn_of_cuts(words_cut: Sequence[int], max_tokens: int, noun: str = "input") -> None:
    """Warn if inputs were cut to fit the model. `words_cut` holds the number of words that each input lost.

    The warning quotes none of the inputs' text, because a study saves its warnings.
    """
    if count := sum(words > 0 for words in words_cut):
        subject = f"1 {noun} does" if count == 1 else f"{count:,} {noun}s do"
        message = (
            f"{subject} not fit the model's {max_tokens:,} tokens, so the end is cut off: the model does not read "
            f"{sum(words_cut):,} of the words. Shorten such inputs, or use a model that reads more."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=3)


class Prompter:
    """Encodes inputs for one model: it fills in the prompt, applies the chat template, and tokenizes.

    This is the one place where inputs become ids, so that training and explaining see the same ones.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        prompt: str | None,
        chat_template: bool,
        max_tokens: int,
        system: str | None = None,
        has_head: bool = False,
        legacy_label_tokens: bool = False,
    ) -> None:
        """`has_head` says that a task's head, such as a classifier's, gives the output, so the model writes no answer.

        `legacy_label_tokens` is for adapters that older releases trained: the labels' logits are then read straight
        after the prompt's own tokens, none of which merges into a label.
        """
        self.prompt = _NO_PROMPT if prompt is None else prompt
        named = placeholders(self.prompt) if isinstance(self.prompt, str) else []
        self.names = (TEXT,) if TEXT in named else tuple(named)
        """The names of the prompt's placeholders that every input must fill, such as ("question", "context")."""
        if not named or any(named.count(name) > 1 for name in self.names):
            raise AttriflowError(f"The prompt {prompt!r} must hold {{text}}, or each named field, exactly once.")
        self.tokenizer, self.max_tokens, self.has_head = tokenizer, max_tokens, has_head
        self.uses_chat = chat_template and bool(tokenizer.chat_template)
        self.framing = Framing(tokenizer, self.prompt, system, self.uses_chat, is_answered=not has_head)
        self._legacy_label_tokens = legacy_label_tokens
        self._templates: dict[Parts, Template] = {}
        self.tokenizing = Tokenizing(tokenizer)
        self._shared_label_ids: list[int] = []
        """The ids of the tokens with which every label begins. They are appended to each prompt, so that the next token
        tells the labels apart."""
        self._ids_merged_into_labels: tuple[int, ...] = ()
        """The prompt's last tokens that merge into the labels, such as a space. They are dropped from each prompt."""
        self.template(self.filled(PROBE))  # Refuse an unusable chat template now, and not at the first input.

    def filled(self, text: str) -> Parts:
        """An input that fills each of the prompt's placeholders with this same text."""
        return Parts("fields", self.names, (text,) * len(self.names))

    def warn_of_special_tokens(self, inputs: Sequence[Input]) -> None:
        """Warn once if any input contains the text of a special token, such as "</s>", which is read as plain text."""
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
        """Warn if the tokenizer does not know part of the response `text`. `tokens` are its ids and spans."""
        stand_in = self.tokenizer.unk_token
        unknown = [text[slice(*span)] for token, span in tokens if token == self.tokenizer.unk_token_id]
        if unknown and unknown[0] != stand_in:
            message = f"The tokenizer does not know {unknown[0]!r}, so {stand_in} is explained in its place."
            warnings.warn(message, AttriflowWarning, stacklevel=3)

    def fit(self, user_input: object, place: str) -> Input:
        """Check a user's input, and return it as a plain string or as named texts in the order that the model reads.

        `place` names the input in error messages, as in "Row 3".
        """
        if isinstance(user_input, Parts) and user_input.kind == "fields":
            user_input = user_input.as_given()
        if (
            isinstance(user_input, Mapping)
            and self.prompt != _NO_PROMPT
            and not (is_message(user_input) or is_chat(user_input))
        ):
            return self._fields_in_prompt(user_input, place)
        source = read_input(user_input, place)
        if isinstance(source, str):
            if len(self.names) > 1:
                raise AttriflowError(
                    f"{place}: the prompt has the fields {', '.join(self.names)}. Give a mapping of them."
                )
            return source
        if source.kind == "chat":
            return self._checked_chat(source, place)
        if self.prompt != _NO_PROMPT:
            if len(named := placeholders(self.prompt)) != 2:
                raise AttriflowError(f"{place}: a pair needs a prompt with two fields, not {len(named)}.")
            return replace(source, kind="fields", names=tuple(named))
        if len(source.names) == 1:
            return source
        if not self.has_head or len(source.names) > 2 or {"id", "label"} & set(source.names):
            fields = " ".join(f"{{{name}}}" for name in source.names)
            raise AttriflowError(
                f"{place}: nothing says how to join the fields {fields}. Load the model with a prompt that names those "
                "it is to read. Without one, a model with a head reads one text or a pair."
            )
        if source.names == PAIR[::-1]:
            return Parts("pair", PAIR, source.texts[::-1], items=source.items[::-1])
        return replace(source, kind="pair")

    def _fields_in_prompt(self, row: Mapping[str, object], place: str) -> Parts:
        """The values of `row` that the prompt has placeholders for, in the prompt's order. Other keys, such as a label,
        are ignored."""
        needed = self.names if row.keys() == {TEXT} else placeholders(self.prompt)
        names = {*needed, *(key for key in row if f"{{{key}}}" in self.prompt)}
        for name in names:
            if self.prompt.count(f"{{{name}}}") > 1:
                raise AttriflowError(f"The prompt must hold {{{name}}} exactly once.")
        return read_fields(row, sorted(names, key=lambda name: self.prompt.index(f"{{{name}}}")), place)

    def _checked_chat(self, chat: Parts, place: str) -> Parts:
        """Return the chat, or raise an error if this model cannot read it.

        It is also an error if the chat template rewrites a message, since tokens could not be mapped back to words.
        """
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
        messages_read = before_answer(chat, place) if last_answer(chat) and not self.has_head else chat
        if self.template(messages_read).fill(messages_read.texts)[0] != self.framing.render(messages_read):
            raise AttriflowError(
                f"{place}: the chat template rewrites a message, so its words cannot be traced. Simplify it."
            )
        return chat

    def template(self, parts: Parts) -> Template:
        """The text that the prompt and the chat template put around this input's own texts.

        It is cached, and shared by all inputs that differ only in their texts.
        """
        layout = parts.with_texts(())
        if layout not in self._templates:
            self._templates[layout] = self.framing.template(self._named_as_in_prompt(parts))
        return self._templates[layout]

    def _named_as_in_prompt(self, parts: Parts) -> Parts:
        """The input with its one text renamed to "text" if the model has no prompt, so that any name will do.

        Other inputs are returned unchanged.
        """
        return replace(parts, names=(TEXT,)) if self.prompt == _NO_PROMPT and parts.kind == "fields" else parts

    @property
    def prefix(self) -> list[int]:
        """The token ids with which every prompt begins, which a decoder need compute only once.

        They leave out the last token before the input's text, because the method DMDIntel needs its hidden state.
        """
        template, probe = self.template(self.filled(PROBE)), self.encode(self.filled(PROBE))
        opening = template.pieces[0].rstrip()  # A closing space may or may not join the text's first token.
        start = min(probe.start, len(self.tokenizing.tokens(opening, self._adds_special(template))))
        return probe.ids[: max(start - 1, 0)]

    def parts_of(self, source: Input) -> Parts:
        """The input as named texts. A plain string gets the name of the prompt's only placeholder."""
        if isinstance(source, str) and len(self.names) > 1:
            raise AttriflowError(f"This prompt has the fields {', '.join(self.names)}, which one text cannot fill.")
        return self.filled(source) if isinstance(source, str) else source

    def encode(self, source: Input, reserved: int = 0, within_words: bool = False) -> Encoded:
        """Encode an input so that it fits the model's context, with `reserved` tokens to spare.

        An input that is too long loses the end of its longest text, and the prompt around it stays whole. The cut falls
        between words, or with `within_words` between tokens.
        """
        whole = self.parts_of(source)
        encoded = self.encode_whole(whole)
        while (excess := len(encoded.ids) + reserved - self.max_tokens) > 0:
            sizes = [len(field.offsets) for field in encoded.fields]
            second_size, longest_size = sorted([0, *sizes])[-2:]
            longest = sizes.index(longest_size)
            # Fields of a similar length share the loss.
            tokens_to_cut = min(excess, max(longest_size - second_size, excess // len(sizes), 1))
            if tokens_to_cut >= longest_size:
                raise AttriflowError(f"The prompt leaves no room in the model's {self.max_tokens} tokens. Shorten it.")
            texts = list(encoded.parts.texts)
            limit = min(encoded.fields[longest].offsets[-tokens_to_cut][0], len(texts[longest]) - 1)
            units = encoded.fields[longest].offsets if within_words else word_spans(texts[longest])
            cut = max((end for _, end in units if end <= limit), default=limit)
            texts[longest] = texts[longest][:cut]
            words_cut = sum(count_words(text[len(kept) :]) for text, kept in zip(whole.texts, texts, strict=True))
            encoded = replace(self.encode_whole(whole.cut_to(texts)), words_cut=words_cut)
        return encoded

    def encode_whole(self, parts: Parts) -> Encoded:
        """Encode an input without cutting it, even if it is too long for the model."""
        tokens, fields = self._pair_tokens(parts) if parts.kind == "pair" else self._template_tokens(parts)
        ids = [token.id for token in tokens]
        segments = [token.segment for token in tokens] if self.has_head else []
        encoded = Encoded(parts, ids, fields, segments if any(segments) else None)
        encoded = encoded.without_last(self._ids_merged_into_labels)
        ids = encoded.ids + self._shared_label_ids
        return replace(encoded, ids=ids or [self.filler_id])  # No model runs on zero tokens.

    def _template_tokens(self, parts: Parts) -> tuple[list[Token], list[FieldTokens]]:
        """The tokens of the whole prompt with this input filled in, and where each of the input's texts lies in them.

        The prompt is tokenized in one piece, as in the model's training. A token that overlaps one of the input's texts
        belongs to that text.
        """
        template = self.template(parts)
        rendered, slots = template.fill(parts.texts)
        field_spans = [(slot.begin, slot.end) for slot in slots]
        tokens = self.tokenizing.tokens(rendered, self._adds_special(template), field_spans)
        spans = [token.span for token in tokens]
        fields = []
        done = 0
        for slot in slots:
            if inside := slot.touching(spans[done:]):
                start, stop = done + inside[0], done + inside[-1] + 1
                done = stop
            else:
                start = stop = max(done, sum(end <= slot.begin for _, end in spans))
            fields.append(FieldTokens(start, slot.in_field(spans[start:stop])))
        return tokens, fields

    def _pair_tokens(self, parts: Parts) -> tuple[list[Token], list[FieldTokens]]:
        """The tokens of two texts as the tokenizer joins a pair, and where each text lies among them."""
        # In a batch of one, since a lone call takes an empty second text for no pair at all.
        encoding = self.tokenizer(
            parts.texts[:1], parts.texts[1:], return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        pair_tokens = read_tokens({name: rows[0] for name, rows in encoding.items()})
        tokens: list[Token] = []
        fields = [FieldTokens(0, []), FieldTokens(0, [])]
        for field, run in groupby(zip(encoding.sequence_ids(0), pair_tokens, strict=True), key=lambda pair: pair[0]):
            run_tokens = [token for _, token in run]
            if field is not None:
                run_tokens = self.tokenizing.spelled_out(run_tokens, parts.texts[field])
                fields[field] = FieldTokens(len(tokens), [token.span for token in run_tokens])
            tokens += run_tokens
        return tokens, fields

    def _adds_special(self, template: Template) -> bool:
        """Whether the tokenizer must add its special tokens, because the template does not write them."""
        writes_bos = bool(self.tokenizer.bos_token) and template.pieces[0].startswith(self.tokenizer.bos_token)
        return not (template.is_chat or writes_bos)

    def spaced(self, parts: Parts, answer: str) -> str:
        """The `answer` with the leading space that it needs to follow this input's prompt, as in " Paris".

        It is returned unchanged if the prompt ends in whitespace, or in a chat template's tag.
        """
        template = self.template(parts)
        stem = template.fill(parts.texts)[0]
        return answer if stem[-1].isspace() or (template.is_chat and stem.endswith(">")) else f" {answer.lstrip()}"

    def continuations(
        self, parts: Parts, texts: Sequence[str], joins: bool = True, as_plain_text: bool = False
    ) -> Continuations:
        """Tokenize each of the `texts`, such as labels or responses, as the continuation of this input's prompt.

        With `joins`, the prompt's last tokens may merge into a text's first token. With `as_plain_text`, special tokens
        are read as text.
        """
        stem, slots = self.template(parts).fill(parts.texts)
        fixed_characters = len(stem[: slots[-1].end].rstrip()) if joins else len(stem) + 1
        tokenize = self.tokenizing.plain_pieces if as_plain_text else self.tokenizing.pieces
        return continuations(tokenize, stem, texts, fixed_characters)

    @property
    def filler_id(self) -> int:
        """The token id for padding: the tokenizer's pad token, or else its end token, its unknown token, or 0."""
        candidates = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, self.tokenizer.unk_token_id, 0)
        return next(token for token in candidates if token is not None)

    def skip_reasoning(self) -> None:
        """From now on, close any reasoning block, such as `<think>`, that the chat template opens, so that the model's
        answer comes next."""
        self.framing = replace(self.framing, skips_reasoning=True)
        self._templates = {}

    def bind_labels(self, labels: Sequence[str], answer_tokens: AnswerTokens | None = None) -> list[int]:
        """Set the prompt up for a decoder to answer with these labels, and return one token id for each label.

        Tokens with which all the labels begin are appended to the prompt. A label's id is that of its next token, whose
        logit stands for the label. A model that is trained on `answer_tokens` is read at those instead, straight after
        the prompt.
        """
        if not self._legacy_label_tokens:
            self.skip_reasoning()
            self.framing.warn_of_open_reasoning()
        if answer_tokens:
            return answer_ids(self.tokenizer, labels, answer_tokens)
        probe = self.filled(PROBE)
        spaced = [self.spaced(probe, label) for label in labels]
        answers = self.continuations(probe, spaced)
        if self._legacy_label_tokens and answers.replaced:
            pieces_by_label = []
            for label in spaced:
                alone = self.continuations(probe, [label])
                pieces_by_label.append(self.tokenizing.pieces(label) if alone.replaced else alone.texts[0])
            answers = Continuations((), pieces_by_label)
        ids_by_label = [[token for token, _ in pieces] for pieces in answers.texts]
        self._shared_label_ids, ids = first_tokens(self.tokenizer, labels, ids_by_label)
        self._ids_merged_into_labels = answers.replaced
        return ids
